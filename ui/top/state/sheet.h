/* A flat table that can be sorted, filtered and searched: the Threads tab's, or the Heap tab's. The
 * cursor stays on its row when the rows move. It starts zeroed. */
#pragma once
#include "base/vec.h"
#include "ui/top/terminal/input.h"

enum {
	SHEET_COLUMNS_MOST = 6
};

struct sheet_row {
	uint64_t key;                      /* the same in every rebuild */
	char *name;                        /* what a search or a filter looks at */
	double values[SHEET_COLUMNS_MOST]; /* NAN where there is none */
	const void *subject;
	bool is_minor; /* it is dimmed, and comes after the others */
	size_t old_place;
};

typedef VEC(struct sheet_row) sheet_rows;

struct sheet {
	sheet_rows rows;
	size_t cursor, scroll, page;
	bool moved; /* until the user has moved it, the cursor stays on the first row */
	size_t sort;
	unsigned shown; /* a bit for each column, as last drawn */
	bool inverted;
	struct input filter;
};

/* Takes over the rows, in place of the old ones. With `keep_order`, new ones go last. */
void sheet_fill(struct sheet *sheet, sheet_rows rows, bool keep_order);
void sheet_free(struct sheet *sheet);

const struct sheet_row *sheet_selected(const struct sheet *sheet); /* NULL if there are no rows */
void sheet_move(struct sheet *sheet, enum action motion);

/* Sorts by the next column that is shown, to the left (-1) or right (1). Fill it afterwards. */
void sheet_sort_beside(struct sheet *sheet, int direction);

/* As listing_search. */
bool sheet_search(struct sheet *sheet, const struct input *text, int direction, size_t skip);
