/* Every option: its names, its help, and where its value goes. */
#pragma once
#include <stddef.h>

#include "ui/cli/options.h"

/* A table of these ends with a row that has no help. */
struct option_spec {
	enum option_bit bit; /* 0 for one of D mode's own */
	char letter;         /* or 0 */
	const char *name;    /* or NULL, in D mode */
	const char *value;   /* its name in the help; NULL for a flag */
	bool (*parse)(const char *text, void *field, struct error *err);
	size_t offset; /* of the field in struct options */
	const char *help;
};

#define option_foreach(spec, table)                                                                \
	for (const struct option_spec *spec = (table); spec->help; spec++)

extern const struct option_spec option_table[];

/* These return NULL if the table has no such row. */
const struct option_spec *option_by_name(const struct option_spec *table, const char *name);
const struct option_spec *option_by_letter(const struct option_spec *table, char letter);

/* Stores the value of a row of option_table. The error starts with the spelling. */
bool spec_set(const struct option_spec *spec, const char *spelling, const char *value,
              struct options *options, struct error *err);

/* Appends its lines of --help. */
void option_add_help(const struct option_spec *spec, struct buffer *out);
