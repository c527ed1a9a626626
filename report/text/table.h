/* A text table whose columns fit their cells. On a narrow terminal it shortens or drops some. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "base/vec.h"

struct buffer;

enum {
	TABLE_MAX_COLUMNS = 16
};

enum table_style {
	TABLE_NUMBER, /* to the right, and never cut */
	TABLE_WORDS,  /* to the left, and never cut */
	TABLE_NAME,   /* to the left, and shortened to fit; one per table */
};

struct table_column {
	const char *title;
	enum table_style style;
	unsigned spare; /* if not 0, it may be dropped for room; the highest goes first */
};

/* Set columns and column_count, and leave the rest zeroed. */
struct table {
	const struct table_column *columns;
	size_t column_count;
	VEC(char *) cells;
};

/* Adds the next cell, row by row. The text may be untrusted, or NULL for none. */
void table_add(struct table *table, const char *text);

/* Appends the table and frees its cells. Columns with no text are left out, and a table with no
 * rows prints nothing. Pass a width of 0 for a file, where only very long names are cut. */
void table_finish(struct table *table, unsigned width, struct buffer *out);
