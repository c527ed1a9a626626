/* Tables of options. A table describes a config struct, a row for each field. The command line,
 * --help, completion, the manual and the JSON form of a config are all driven by it.
 *
 * A zeroed config means that no option was given. A config borrows its strings, from the command
 * line or from the JSON that it was read from. Any thread may make these calls. */
#pragma once
#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/vec.h"

struct error;

/* The type of a row's field, and how its value is written. */
enum option_type {
	OPTION_FLAG,     /* bool; takes no value */
	OPTION_WORD,     /* const char *; not empty */
	OPTION_WORDS,    /* word_vec; each use of the option adds a word */
	OPTION_DURATION, /* uint64_t nanoseconds; see text_parse_duration */
	OPTION_COUNT,    /* uint64_t; see text_parse_count */
	OPTION_PERCENT,  /* double; see text_parse_percent */
	OPTION_CHOICE,   /* an enum: the word's position in `value`, which is like "auto|trap" */
};

struct option_row {
	const char *name; /* without the dashes; also the key in JSON */
	char letter;      /* or 0 */
	enum option_type type;
	size_t offset;     /* of the field in the config */
	const char *value; /* what the help calls the value, such as "TIME"; NULL for a flag */
	const char *noun;  /* what an error calls one of the choices, if not `name` */

	/* If not NULL, it is called instead of the type's parser, for example to check a range. */
	bool (*parse)(const char *text, void *field, struct error *err);

	/* A phrase for --help and completion. A row without one is no option on the command line:
	 * it holds the command's operands, or a field that only a client sets. */
	const char *help;

	/* Sentences for the manual page and docs/commands.md, in Markdown with only `code` and
	 * [links](page.md). If NULL, they show `help`. */
	const char *manual;
};

struct option_table {
	const struct option_row *rows;
	size_t count;
	size_t config_size;

	/* Checks what no single row can. The error is a usage error. May be NULL. */
	bool (*check)(const void *config, struct error *err);
};

#define option_foreach(row, table)                                                                 \
	for (const struct option_row *row = (table)->rows; row < (table)->rows + (table)->count;   \
	     row++)

/* The row of that name, or NULL. */
const struct option_row *option_find(const struct option_table *table, const char *name);

/* Parses text, which is NULL for a flag, into the row's field. The error does not name the row. */
bool option_set(const struct option_row *row, const char *text, void *config, struct error *err);

/* Frees a config that came from malloc, and its vectors of words. Accepts NULL. */
void option_config_free(const struct option_table *table, void *config);

/* A new object with a key for each field that is not zero. A flag is true, words are an array,
 * and any other value is a string as on the command line: {"wall": true, "hz": "999"}. */
json_t *option_config_to_json(const struct option_table *table, const void *config);

/* Reads such an object, which is untrusted, with the same parsers and the same `check` as the
 * command line. NULL stands for an empty object. Returns a new config, which the object must
 * outlive, or returns NULL and fills err. */
void *option_config_from_json(const struct option_table *table, const json_t *object,
                              struct error *err);
