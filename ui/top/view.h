/* Everything that decides what is on the screen, as plain data. */
#pragma once
#include "base/buffer.h"
#include "report/kinds/time.h"
#include "ui/top/listing.h"
#include "ui/top/picker.h"
#include "ui/top/terminal/canvas.h"

enum tab {
	TAB_FUNCTIONS,
	TAB_LOCKS,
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

/* A page of text that is longer than the screen. The sizes are as last drawn. */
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

	enum tab tab;
	enum window window;
	enum pane pane;
	bool by_thread, frozen;
	bool is_over;           /* the figures are final */
	bool is_joined;         /* quitting leaves the trace running */
	bool is_plain;          /* it is printed, and has no keys or cursor */
	bool has_picked_second; /* on the heat map */
	uint32_t picked_second;
	uint32_t heat_seconds;  /* on the heat map, as last drawn */
	uint64_t hold_order_ns; /* sorting waits until then */

	/* What covers the tab, if anything; the first that is set shows. */
	bool shows_help, shows_picker;
	uint64_t focus;      /* the function whose callers are shown */
	uint64_t focus_lock; /* the lock whose stacks are */

	struct scroller help, stacks;
	size_t call_cursor, call_scroll, call_page;
	struct picker picker;

	enum prompt prompt;
	struct input search;
	bool search_fails;

	bool has_output;
	struct buffer output;
	struct scroller output_back; /* counts from the end */

	struct notice notice;
};

void view_init(struct view *view);
void view_free(struct view *view);

enum mode view_mode(const struct view *view);
struct listing *view_listing(struct view *view); /* of the Locks tab, or else the Functions tab */

/* Call it after any change to the model, the drills, a filter or the order. */
void view_rebuild(struct view *view);

void view_notify(struct view *view, enum style style, const char *format, ...)
        __attribute__((format(printf, 3, 4)));
void view_dismiss_notice(struct view *view);

/* The focused function with its calls, once the daemon has sent it; else NULL. */
const struct report_function *view_focus(const struct view *view);

/* How slow a call of this function must be to be kept: its p99, or less if it is called seldom. */
uint64_t view_threshold_ns(const struct row *row);

/* Does what needs no daemon. False if the action is not of that kind. */
bool view_act(struct view *view, enum action action, uint32_t key);
