/* The function picker, as plain data: what was typed, what the daemon offers for it, and what is
 * marked. A zeroed one is empty. */
#pragma once
#include "analyses/watch/offer.h"
#include "ui/top/terminal/input.h"

typedef VEC(char *) pattern_vec;

struct picker {
	struct input input;
	struct watch_offer offer;
	pattern_vec marks; /* kept when the text changes */
	size_t cursor, scroll, page;
	bool is_stale;      /* the offer is for an earlier text */
	bool is_touched;    /* the user is choosing, so the list must not be reordered */
	bool wants_busiest; /* Enter was pressed before the sample was in */
	uint64_t opened_ns;
};

/* What the first line offers, above the functions. */
enum shortcut {
	SHORTCUT_NONE,
	SHORTCUT_BUSIEST,
	SHORTCUT_GLOB,
};

enum shortcut picker_shortcut(const struct picker *picker);
size_t picker_line_count(const struct picker *picker);

/* NULL for the shortcut's line, and past the end. */
const struct offered_function *picker_function(const struct picker *picker, size_t line);

bool picker_is_marked(const struct picker *picker, const struct offered_function *function);

/* Marks or unmarks the cursor's function, and moves the cursor down. */
void picker_toggle(struct picker *picker);
void picker_toggle_all(struct picker *picker);
void picker_free(struct picker *picker);

static inline bool picker_can_add(const struct offered_function *function)
{
	return function && !function->traced;
}
