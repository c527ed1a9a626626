#include "ui/top/terminal/keys.h"

#include <stdio.h>

#include "base/macros.h"
#include "base/text.h"

enum {
	FUNCTIONS = MODE_FUNCTIONS,
	OVERVIEW = MODE_OVERVIEW,
	COLUMNS = MODE_FUNCTIONS | MODE_LOCKS | MODE_HEAP | MODE_THREADS,
	TABLES = COLUMNS | OVERVIEW,
	TABS = TABLES | MODE_OUTPUT,
	DETAILS = MODE_CALLERS | MODE_STACKS | MODE_SOURCE,
	LIVE = TABS | DETAILS,
	PAGES = LIVE | MODE_HELP,
	PICKERS = MODE_PICKER | MODE_PROCESSES,
	TEXT = PICKERS | MODE_PROMPT,
	ANY = PAGES | TEXT,
};

/* clang-format off */
static const struct binding bindings[] = {
	{ACTION_HELP, LIVE, {'?', 'h', PRESS_F0 + 1}, "this help", "Help", 0},
	{ACTION_ENTER, OVERVIEW, {PRESS_ENTER}, "time the Overview's row", "Time it", 1},
	{ACTION_SOURCE, OVERVIEW, {'s'}, "that row's source", "Source", 2},
	{ACTION_FOCUS, OVERVIEW, {'f'}, "only this function", "Focus", 4},
	{ACTION_ONE_THREAD, OVERVIEW, {'t'}, "only its main thread", "Thread", 7},
	{ACTION_FLAME, OVERVIEW, {'F'}, "flame graph or tree", "Flame", 3},
	{ACTION_IDLE, OVERVIEW, {'i'}, "show, hide idle threads", NULL, 0},
	{ACTION_COLLAPSE, OVERVIEW, {PRESS_LEFT, '-'}, "close, open a branch", NULL, 0},
	{ACTION_EXPAND, OVERVIEW, {PRESS_RIGHT, '+'}, NULL, NULL, 0},
	{ACTION_ENTER, MODE_THREADS, {PRESS_ENTER}, "a thread's call tree", "Call tree", 1},
	{ACTION_ADD, OVERVIEW, {'a'}, NULL, "Add", 10},
	{ACTION_ADD, FUNCTIONS, {'a'}, "add functions", "Add", 2},
	{ACTION_REMOVE, FUNCTIONS, {'d', PRESS_DELETE}, "remove this probe", "Remove", 5},
	{ACTION_UNDO, FUNCTIONS, {'u'}, "undo a removal", NULL, 0},
	{ACTION_PAUSE, FUNCTIONS, {'p'}, "pause or resume a probe", "Pause", 8},
	{ACTION_ENTER, FUNCTIONS, {PRESS_ENTER}, "slowest calls, and why", "Slowest", 1},
	{ACTION_CALLEES, FUNCTIONS, {'c'}, "time its callees", "Callees", 3},
	{ACTION_SOURCE, FUNCTIONS, {'s'}, "source, time by line", "Source", 13},
	{ACTION_ENTER, MODE_LOCKS | MODE_HEAP, {PRESS_ENTER}, "a lock's or site's stack", "Stacks", 1},
	{ACTION_BACK, TABS, {PRESS_ESCAPE}, "back; close callees", NULL, 0},
	{ACTION_SEARCH, TABLES, {'/', PRESS_F0 + 3}, "search", "Search", 4},
	{ACTION_NEXT_MATCH, TABLES, {'n'}, "next, previous match", NULL, 0},
	{ACTION_PREVIOUS_MATCH, TABLES, {'N'}, NULL, NULL, 0},
	{ACTION_FILTER, TABLES, {'\\', PRESS_F0 + 4}, "filter rows", "Filter", 6},
	{ACTION_SORT_LEFT, COLUMNS, {'<'}, "sort column", "Sort", 7},
	{ACTION_SORT_RIGHT, COLUMNS, {'>', PRESS_F0 + 6}, NULL, NULL, 0},
	{ACTION_INVERT, TABLES, {'I'}, "invert the order or tree", NULL, 0},
	{ACTION_WINDOW, TABLES, {'w'}, "last 10s or whole run", "Window", 9},
	{ACTION_THREADS, FUNCTIONS, {'H'}, "split by thread", "Threads", 10},
	{ACTION_EARLIER, FUNCTIONS, {PRESS_LEFT}, "pick a heat-map second", NULL, 0},
	{ACTION_LATER, FUNCTIONS, {PRESS_RIGHT}, NULL, NULL, 0},
	{ACTION_DETAIL, COLUMNS, {'v'}, "toggle the detail pane", NULL, 0},
	{ACTION_FREEZE, LIVE, {'Z'}, "freeze the display", "Freeze", 11},
	{ACTION_ZERO, TABLES, {'z'}, "zero the figures", "Zero", 12},
	{ACTION_NEXT_TAB, TABS, {PRESS_TAB}, "next, previous tab", "Next", 5},
	{ACTION_PREVIOUS_TAB, TABS, {PRESS_BACK_TAB}, NULL, NULL, 0},
	{ACTION_NUMBERED_TAB, TABS, {'1', '3', '5'}, "go to that tab", NULL, 0},
	{ACTION_NUMBERED_TAB, TABS, {'2', '4', '6'}, NULL, NULL, 0},
	{ACTION_SAVE, TABS, {'S'}, "save all the figures", "Save", 9},
	{ACTION_UP, PAGES, {PRESS_UP, 'k'}, "move", NULL, 0},
	{ACTION_DOWN, PAGES, {PRESS_DOWN, 'j'}, NULL, NULL, 0},
	{ACTION_PAGE_UP, PAGES, {PRESS_PAGE_UP, CONTROL('B')}, "page up", NULL, 0},
	{ACTION_PAGE_DOWN, PAGES, {PRESS_PAGE_DOWN, CONTROL('F')}, "page down", NULL, 0},
	{ACTION_HALF_UP, PAGES, {CONTROL('U')}, "half a page", NULL, 0},
	{ACTION_HALF_DOWN, PAGES, {CONTROL('D')}, NULL, NULL, 0},
	{ACTION_FIRST, PAGES, {PRESS_HOME, 'g'}, "first, last", NULL, 0},
	{ACTION_LAST, PAGES, {PRESS_END, 'G'}, NULL, NULL, 0},
	{ACTION_REDRAW, ANY, {CONTROL('L')}, "redraw", NULL, 0},
	{ACTION_SUSPEND, ANY, {CONTROL('Z')}, "suspend the viewer", NULL, 0},
	{ACTION_SOURCE, MODE_CALLERS, {'s'}, NULL, "Source", 1},
	{ACTION_SOURCE, MODE_SOURCE, {'s'}, NULL, "Slowest", 1},
	{ACTION_BACK, DETAILS, {PRESS_ESCAPE}, NULL, "Back", 0},
	{ACTION_BACK, MODE_HELP, {PRESS_ESCAPE, '?', 'h'}, NULL, "Back", 0},
	{ACTION_BACK, MODE_HELP, {PRESS_ENTER, PRESS_F0 + 1}, NULL, NULL, 0},
	{ACTION_QUIT, PAGES, {'q', PRESS_F0 + 10, CONTROL('C')}, "detach and quit", "Quit", 0},

	{ACTION_MARK, MODE_PICKER, {PRESS_TAB}, NULL, "Mark", 2},
	{ACTION_MARK_ALL, MODE_PICKER, {CONTROL('A')}, NULL, "Mark all", 3},
	{ACTION_ENTER, MODE_PICKER, {PRESS_ENTER}, NULL, "Add", 0},
	{ACTION_ENTER, MODE_PROCESSES, {PRESS_ENTER}, NULL, "Attach", 0},
	{ACTION_ENTER, MODE_PROMPT, {PRESS_ENTER}, NULL, "Done", 0},
	{ACTION_BACK, MODE_PICKER, {PRESS_ESCAPE}, NULL, "Back", 1},
	{ACTION_BACK, MODE_PROCESSES | MODE_PROMPT, {PRESS_ESCAPE}, NULL, "Clear", 1},
	{ACTION_QUIT, MODE_PROCESSES, {CONTROL('C')}, NULL, "Quit", 0},
	{ACTION_QUIT, TEXT, {CONTROL('C'), PRESS_F0 + 10}, NULL, NULL, 0},
	{ACTION_UP, TEXT, {PRESS_UP, CONTROL('P')}, NULL, NULL, 0},
	{ACTION_DOWN, TEXT, {PRESS_DOWN, CONTROL('N')}, NULL, NULL, 0},
	{ACTION_PAGE_UP, TEXT, {PRESS_PAGE_UP, CONTROL('B')}, NULL, NULL, 0},
	{ACTION_PAGE_DOWN, TEXT, {PRESS_PAGE_DOWN, CONTROL('F')}, NULL, NULL, 0},
	{ACTION_FIRST, TEXT, {PRESS_HOME}, NULL, NULL, 0},
	{ACTION_LAST, TEXT, {PRESS_END}, NULL, NULL, 0},
	{ACTION_ERASE, TEXT, {PRESS_BACKSPACE, CONTROL('H')}, NULL, NULL, 0},
	{ACTION_ERASE_ALL, TEXT, {CONTROL('U'), CONTROL('W')}, NULL, NULL, 0},
};
/* clang-format on */

const struct binding *keys_bindings(size_t *count)
{
	*count = ARRAY_SIZE(bindings);
	return bindings;
}

enum action keys_action(enum mode mode, uint32_t key)
{
	if (key == PRESS_NONE)
		return ACTION_NONE;
	for (const struct binding *at = bindings; at < bindings + ARRAY_SIZE(bindings); at++)
		for (size_t i = 0; i < ARRAY_SIZE(at->keys); i++)
			if (at->modes & mode && at->keys[i] == key)
				return at->action;
	return (unsigned)mode & TEXT && key >= ' ' && key < PRESS_UP ? ACTION_TYPE : ACTION_NONE;
}

struct key_name keys_name(uint32_t key)
{
	static const struct {
		uint32_t key;
		const char *word, *symbol;
	} names[] = {
	        {PRESS_TAB, "Tab", NULL},      {PRESS_ENTER, "Enter", NULL},
	        {PRESS_ESCAPE, "Esc", NULL},   {PRESS_BACKSPACE, "Backspace", NULL},
	        {PRESS_UP, "Up", "↑"},         {PRESS_DOWN, "Down", "↓"},
	        {PRESS_LEFT, "Left", "←"},     {PRESS_RIGHT, "Right", "→"},
	        {PRESS_PAGE_UP, "PgUp", NULL}, {PRESS_PAGE_DOWN, "PgDn", NULL},
	        {PRESS_HOME, "Home", NULL},    {PRESS_END, "End", NULL},
	        {PRESS_DELETE, "Del", NULL},   {PRESS_BACK_TAB, "Shift-Tab", NULL},
	};
	struct key_name name;

	if (key > PRESS_F0)
		snprintf(name.text, sizeof(name.text), "F%u", key - PRESS_F0);
	else if (key < ' ')
		snprintf(name.text, sizeof(name.text), "Ctrl-%c", (int)key + '@');
	else
		snprintf(name.text, sizeof(name.text), "%c", (int)key);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (names[i].key == key)
			snprintf(name.text, sizeof(name.text), "%s",
			         names[i].symbol && !text_is_ascii() ? names[i].symbol
			                                             : names[i].word);
	return name;
}

size_t keys_move(enum action action, size_t cursor, size_t count, size_t page)
{
	size_t half = page / 2 + page % 2;

	switch (action) {
	case ACTION_UP:
		cursor -= MIN_OF(cursor, 1);
		break;
	case ACTION_DOWN:
		cursor++;
		break;
	case ACTION_PAGE_UP:
		cursor -= MIN_OF(cursor, page);
		break;
	case ACTION_PAGE_DOWN:
		cursor += page;
		break;
	case ACTION_HALF_UP:
		cursor -= MIN_OF(cursor, half);
		break;
	case ACTION_HALF_DOWN:
		cursor += half;
		break;
	case ACTION_FIRST:
		cursor = 0;
		break;
	case ACTION_LAST:
		cursor = count;
		break;
	default:
		break;
	}
	return count ? MIN_OF(cursor, count - 1) : 0;
}
