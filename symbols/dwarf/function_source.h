/* All that DWARF says of where one function's instructions came from: its rows of the line table,
 * and the calls that were inlined in it. The rules at the top of debug_info.h apply. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct image;

struct source_position {
	const char *file; /* borrowed from the image; "" if it is unknown */
	unsigned line;    /* 0 for code that belongs to no line */
	unsigned column;
};

struct source_row {
	uint64_t addr;
	struct source_position at;
	bool is_statement;
};

struct source_span {
	uint64_t start, end;
};

/* The function itself, or one copy of another in it. */
struct source_scope {
	const char *raw;   /* as the entry_name of a struct inlined_copies */
	uint64_t identity; /* likewise */
	struct source_position declared, called;
	size_t parent;    /* the index of the scope that called it */
	uint64_t entry;   /* where the compiler says that it begins, or 0 */
	bool is_own_part; /* gcc split it off its parent and put it back, so it is no call */
	VEC(struct source_span) spans;
};

struct function_source {
	VEC(struct source_scope) scopes; /* the function is first, and parents precede children */
	VEC(struct source_row) rows;     /* by address, and in the compiler's order at each */
	const char *directory;           /* to which the files' names are relative, or NULL */

	/* Optimising gcc leaves a statement's row where the statement would have run, even if the
	 * instructions have moved. It does the same for the declaration of an inlined function. */
	bool marks_statements;
	bool is_optimised;
	bool may_unroll; /* its compiler copies and vectorises the bodies of loops */
};

/* Reads the function that holds addr into a zeroed source. False if DWARF does not describe it. */
bool function_source_read(struct image *img, uint64_t addr, struct function_source *out);
void function_source_free(struct function_source *source);

/* Whether a scope is a call of a function that it lies in. */
bool function_source_recurs(const struct function_source *source, size_t scope);

/* Some lines of the files whose paths end in `file`. */
struct line_range {
	const char *file;
	unsigned first, last;
};

bool line_range_has_file(const struct line_range *lines, const char *directory, const char *file);

/* What a search for some lines has found. Start with a zeroed one, and free the vector. */
struct line_search {
	address_vec code;             /* at least one address in each function that has the lines */
	const char *file, *directory; /* of one that has them, or NULL; borrowed from the image */
	bool has_many_files;          /* the lines are in several files of that name */
	unsigned before, after;       /* the nearest other lines that have code, or 0 */
};

/* Takes note of a row whose file has matched. */
void line_search_note(struct line_search *search, const struct line_range *lines,
                      const char *directory, const struct source_row *row);

/* It reads the line table of every unit, and the entries of those that use the file. */
void debug_find_lines(struct image *img, const struct line_range *lines, struct line_search *out);
