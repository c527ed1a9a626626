/* Everything that decides what is on the screen, as plain data. */
#pragma once
#include "base/buffer.h"
#include "report/kinds/time.h"
#include "ui/top/state/heap.h"
#include "ui/top/state/listing.h"
#include "ui/top/state/overview.h"
#include "ui/top/state/picker.h"
#include "ui/top/terminal/canvas.h"

enum tab {
	TAB_OVERVIEW,
	TAB_FUNCTIONS,
	TAB_LOCKS,
	TAB_HEAP,
	TAB_THREADS,
	TAB_OUTPUT, /* of a launched command */
};

enum pane {
	PANE_IF_ROOM,
	PANE_SHOWN,
	PANE_HIDDEN,
};

enum prompt {
	PROMPT_NONE,
	PROMPT_SEARCH,
	PROMPT_FILTER,
};

/* A page of text that is longer than the screen. `lines` and `page` are noted each time it is
 * drawn. */
struct scroller {
	size_t top, lines, page;
};

/* A remark above the key bar, until a key is pressed or its time is up. */
struct notice {
	char *text;
	enum style style;
	uint64_t until_ns;
};

struct view {
	struct model model;
	struct listing functions, locks;
	drill_vec drills;
	struct overview overview;
	struct heap_rows heap;

	enum tab tab;
	uint64_t turned_ns;    /* when the user came to the tab */
	bool is_from_overview; /* by timing one of its rows, so Esc leads back there */
	enum window window;
	enum pane pane;
	bool by_thread, frozen;
	bool is_over;           /* the figures are final */
	bool is_saved;          /* they are from a file */
	bool has_workers;       /* the other processes are the first one's children */
	bool is_joined;         /* quitting leaves the trace running */
	bool is_plain;          /* the view is printed to a pipe, so it has no keys or cursor */
	bool has_picked_second; /* on the heat map */
	uint32_t picked_second;
	uint32_t heat_seconds;  /* on the heat map, as last drawn */
	uint64_t heat_step_ns;  /* what each of its columns stands for */
	uint64_t hold_order_ns; /* sorting waits until then */

	/* The pages that can cover the tab. If several are set, the first of them is shown. */
	bool shows_help, shows_picker;
	uint64_t focus;      /* the function whose callers are shown */
	bool shows_source;   /* its source is shown instead */
	uint64_t focus_lock; /* the lock whose stacks are shown */
	uint64_t focus_site; /* the heap's site whose stack is shown */

	struct scroller help, stacks, source;
	bool has_scrolled_source; /* until then, the hottest line is kept in sight */
	size_t call_cursor, call_scroll, call_page;
	struct picker picker;

	enum prompt prompt;
	struct input search;
	bool search_fails;

	bool has_output;
	struct buffer output;
	struct scroller output_back; /* its `top` counts lines back from the end */

	struct notice notice;
};

void view_init(struct view *view);
void view_free(struct view *view);

enum mode view_mode(const struct view *view);
struct listing *view_listing(struct view *view); /* of the Locks tab, or else the Functions tab */
struct input *view_filter(struct view *view);    /* of the tab */

static inline bool view_shows_samples(const struct view *view)
{
	return view->tab == TAB_OVERVIEW || view->tab == TAB_THREADS;
}

void view_turn_to(struct view *view, enum tab tab);

/* Rebuilds the listings. Call it after any change to the model, the drills, a filter or the sort
 * order. */
void view_rebuild(struct view *view);

void view_notify(struct view *view, enum style style, const char *format, ...)
        __attribute__((format(printf, 3, 4)));
void view_dismiss_notice(struct view *view);

/* The focused function with its calls, once the daemon has sent it; else NULL. */
const struct report_function *view_focus(const struct view *view);

/* How slow a call of this function must be for the daemon to keep it: slower than the function's
 * p99, or than a lower percentile if the function is seldom called or no call has been kept yet. */
uint64_t view_threshold_ns(const struct view *view, const struct row *row);

/* Carries out an action that needs no daemon. Returns false for any other action. */
bool view_act(struct view *view, enum action action, uint32_t key);
