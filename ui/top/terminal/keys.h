/* What each key does. One table drives the bindings, the key bar and the help. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define CONTROL(letter) ((letter)&0x1f)

/* A key is a Unicode character or one of these. */
enum press {
	PRESS_NONE,
	PRESS_TAB = '\t',
	PRESS_ENTER = '\n',
	PRESS_ESCAPE = 0x1b,
	PRESS_BACKSPACE = 0x7f,
	PRESS_UP = 0x110000,
	PRESS_DOWN,
	PRESS_LEFT,
	PRESS_RIGHT,
	PRESS_PAGE_UP,
	PRESS_PAGE_DOWN,
	PRESS_HOME,
	PRESS_END,
	PRESS_DELETE,
	PRESS_BACK_TAB,
	PRESS_F0, /* plus the number */
};

/* What is on the screen. Bits, so that a binding can name several. */
enum mode {
	MODE_FUNCTIONS = 1 << 0,
	MODE_LOCKS = 1 << 1,
	MODE_OUTPUT = 1 << 2,
	MODE_CALLERS = 1 << 3,
	MODE_HELP = 1 << 4,
	MODE_PROMPT = 1 << 5, /* typing a search or a filter */
	MODE_PICKER = 1 << 6,
	MODE_PROCESSES = 1 << 7,
	MODE_STACKS = 1 << 8, /* of a lock */
	MODE_SOURCE = 1 << 9, /* of a function */
	MODE_OVERVIEW = 1 << 10,
	MODE_HEAP = 1 << 11,
	MODE_THREADS = 1 << 12,
};

enum action {
	ACTION_NONE,
	ACTION_UP,
	ACTION_DOWN,
	ACTION_PAGE_UP,
	ACTION_PAGE_DOWN,
	ACTION_HALF_UP,
	ACTION_HALF_DOWN,
	ACTION_FIRST,
	ACTION_LAST,
	ACTION_ENTER,
	ACTION_BACK,
	ACTION_CALLEES,
	ACTION_SOURCE,
	ACTION_EXPAND,
	ACTION_COLLAPSE,
	ACTION_FOCUS,
	ACTION_ONE_THREAD,
	ACTION_IDLE,
	ACTION_FLAME,
	ACTION_SAVE,
	ACTION_ADD,
	ACTION_REMOVE,
	ACTION_UNDO,
	ACTION_PAUSE,
	ACTION_SEARCH,
	ACTION_NEXT_MATCH,
	ACTION_PREVIOUS_MATCH,
	ACTION_FILTER,
	ACTION_SORT_LEFT,
	ACTION_SORT_RIGHT,
	ACTION_INVERT,
	ACTION_WINDOW,
	ACTION_THREADS,
	ACTION_EARLIER,
	ACTION_LATER,
	ACTION_DETAIL,
	ACTION_FREEZE,
	ACTION_ZERO,
	ACTION_NEXT_TAB,
	ACTION_PREVIOUS_TAB,
	ACTION_NUMBERED_TAB,
	ACTION_MARK,
	ACTION_MARK_ALL,
	ACTION_TYPE, /* the key is text */
	ACTION_ERASE,
	ACTION_ERASE_ALL,
	ACTION_HELP,
	ACTION_REDRAW,
	ACTION_SUSPEND,
	ACTION_QUIT,
};

struct binding {
	enum action action;
	unsigned modes;
	uint32_t keys[3];
	const char *help; /* NULL: its keys join the line of the binding before */
	const char *bar;  /* its word in the key bar, or NULL */
	int rank;         /* a narrow bar drops the highest first */
};

const struct binding *keys_bindings(size_t *count);
enum action keys_action(enum mode mode, uint32_t key);

struct key_name {
	char text[12];
};

struct key_name keys_name(uint32_t key); /* "q", "Ctrl-L", "PgUp" */

/* Where a motion takes a cursor among `count` lines, `page` of them on screen. Any other action
 * only brings it within range. */
size_t keys_move(enum action action, size_t cursor, size_t count, size_t page);

static inline int keys_is_motion(enum action action)
{
	return action >= ACTION_UP && action <= ACTION_LAST;
}
