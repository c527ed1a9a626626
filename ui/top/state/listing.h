/* The lines of a table, in the order in which they are shown: filtered, sorted, and expanded into
 * callees or threads. The cursor stays on its line when the lines move. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ui/top/state/columns.h"
#include "ui/top/state/drill.h"
#include "ui/top/terminal/input.h"

enum line_kind {
	LINE_ROW,
	LINE_CALLEE,
	LINE_SELF, /* the time that a drilled function spends in no timed callee */
	LINE_THREAD,
};

/* Its pointers last until the model or the drills change; then rebuild the listing. */
struct line {
	uint64_t key;    /* the same in every rebuild */
	uint64_t parent; /* the key of its parent line, or 0 */
	enum line_kind kind;
	struct row *row;      /* the row whose figures the line shows */
	struct row *function; /* for a thread's line, its function's row; else `row` */
	struct time_share share;
	unsigned depth;
	uint32_t continues; /* bit N: more lines follow at depth N + 1 */
	double order;
};

enum {
	LINE_DEPTH_LIMIT = 16
};

struct listing {
	VEC(struct line) lines;
	size_t cursor, scroll;
	bool moved;          /* until the user has moved it, the cursor stays on the first line */
	bool shows_children; /* the next scroll is to show the children of the cursor's line */
	enum column sort;
	bool inverted;
	struct input filter;
	struct columns columns; /* as last drawn */
	size_t page;            /* lines on screen, as last drawn */
};

struct listing_source {
	const struct model *model;
	const struct map *rows;
	const drill_vec *drills; /* or NULL */
	enum window window;
	bool by_thread;
	bool keep_order; /* the user is moving: lines stay where they were, and new ones go last */
};

void listing_build(struct listing *listing, const struct listing_source *source);
void listing_free(struct listing *listing);

/* NULL if there are no lines. */
const struct line *listing_selected(const struct listing *listing);

void listing_move(struct listing *listing, enum action motion);

/* These move the cursor to a line, and return false if there is no such line. A search starts
 * `skip` lines away in `direction` (1 or -1), and wraps around. */
bool listing_select(struct listing *listing, uint64_t key);
bool listing_search(struct listing *listing, const struct input *text, int direction, size_t skip);

/* Scrolls so that the cursor is among `page` lines. */
void listing_fit(struct listing *listing, size_t page);

/* The key of a row's own line. */
uint64_t listing_key(uint64_t id);

/* Returns the first of the `page` lines to show: the one nearest to `scroll` that keeps the cursor
 * in sight. */
size_t scroll_to_show(size_t scroll, size_t cursor, size_t count, size_t page);
