#include "ui/top/state/view.h"

#include <math.h>

#include "base/clock.h"
#include "base/macros.h"
#include "report/kinds/time.h"

#define HOLD_ORDER_NS (3 * NS_PER_S)
#define NOTICE_NS (8 * NS_PER_S)

void view_init(struct view *view)
{
	*view = (struct view){.functions.sort = COLUMN_TIME, .locks.sort = COLUMN_WAIT};
}

void view_free(struct view *view)
{
	vec_foreach (drill, &view->drills)
		vec_free(&drill->callees);
	vec_free(&view->drills);
	listing_free(&view->functions);
	listing_free(&view->locks);
	model_free(&view->model);
	picker_free(&view->picker);
	buffer_free(&view->output);
	view_dismiss_notice(view);
}

enum mode view_mode(const struct view *view)
{
	static const enum mode tabs[] = {[TAB_FUNCTIONS] = MODE_FUNCTIONS,
	                                 [TAB_LOCKS] = MODE_LOCKS,
	                                 [TAB_OUTPUT] = MODE_OUTPUT};

	if (view->shows_help)
		return MODE_HELP;
	if (view->shows_picker)
		return MODE_PICKER;
	if (view->focus)
		return view->shows_source ? MODE_SOURCE : MODE_CALLERS;
	if (view->focus_lock)
		return MODE_STACKS;
	return view->prompt ? MODE_PROMPT : tabs[view->tab];
}

struct listing *view_listing(struct view *view)
{
	return view->tab == TAB_LOCKS ? &view->locks : &view->functions;
}

void view_rebuild(struct view *view)
{
	struct listing_source source = {.model = &view->model,
	                                .rows = &view->model.locks,
	                                .window = view->window,
	                                .by_thread = view->by_thread,
	                                .keep_order = clock_now_ns() < view->hold_order_ns};

	listing_build(&view->locks, &source);
	source.rows = &view->model.functions;
	source.drills = &view->drills;
	listing_build(&view->functions, &source);
	if (!map_get(&view->model.functions, view->focus))
		view->focus = 0;
	if (!map_get(&view->model.locks, view->focus_lock))
		view->focus_lock = 0;
}

void view_notify(struct view *view, enum style style, const char *format, ...)
{
	struct buffer text = {0};
	va_list args;

	va_start(args, format);
	buffer_vprintf(&text, format, args);
	va_end(args);
	view_dismiss_notice(view);
	view->notice = (struct notice){buffer_take(&text), style, clock_now_ns() + NOTICE_NS};
}

void view_dismiss_notice(struct view *view)
{
	free(view->notice.text);
	view->notice = (struct notice){0};
}

const struct report_function *view_focus(const struct view *view)
{
	vec_foreach (function, &report_time(&view->model.latest.focus)->functions)
		if (function->id == view->focus)
			return function;
	return NULL;
}

uint64_t view_threshold_ns(const struct row *row)
{
	const struct figures *recent = &row->series.recent;
	double rate = figures_rate(recent, recent->returns);
	/* The threshold is chosen so that about one call a second exceeds it. */
	double percent = rate > 1 ? fmin(100 - 100 / rate, 99) : 0;
	uint64_t ns = percent > 0 ? histogram_percentile(&recent->histogram, percent) : 0;

	return MAX_OF(bucket_lo_ns(bucket_of(ns)), 1);
}

/* ---- Actions ---- */

static void scroll(struct scroller *scroller, enum action motion)
{
	size_t places = count_subtract(scroller->lines, scroller->page) + 1;

	scroller->top = keys_move(motion, scroller->top, places, scroller->page);
}

/* Motions come in pairs, up and then down. */
static enum action opposite(enum action motion)
{
	return ACTION_UP + ((motion - ACTION_UP) ^ 1);
}

static void move(struct view *view, enum action motion)
{
	const struct report_function *focus = view_focus(view);
	struct picker *picker = &view->picker;

	switch (view_mode(view)) {
	case MODE_HELP:
		scroll(&view->help, motion);
		break;
	case MODE_STACKS:
		scroll(&view->stacks, motion);
		break;
	case MODE_SOURCE:
		scroll(&view->source, motion);
		view->has_scrolled_source = true;
		break;
	case MODE_OUTPUT:
		scroll(&view->output_back, opposite(motion));
		break;
	case MODE_PICKER:
		picker->cursor =
		        keys_move(motion, picker->cursor, picker_line_count(picker), picker->page);
		picker->is_touched = true;
		break;
	case MODE_CALLERS:
		view->call_cursor = keys_move(
		        motion, view->call_cursor,
		        focus ? focus->slowest.count + focus->in_flight.count : 0, view->call_page);
		break;
	default:
		listing_move(view_listing(view), motion);
		view->hold_order_ns = clock_now_ns() + HOLD_ORDER_NS;
		break;
	}
}

static void reorder(struct view *view)
{
	view->hold_order_ns = 0;
	view_rebuild(view);
}

static void search(struct view *view, int direction, size_t skip)
{
	view->search_fails = view->search.text[0] &&
	                     !listing_search(view_listing(view), &view->search, direction, skip);
	if (!view->prompt && !view->search.text[0])
		view_notify(view, STYLE_PLAIN, "Press / to search first.");
	else if (!view->prompt && view->search_fails)
		view_notify(view, STYLE_PLAIN, "No row matches '%s'.", view->search.text);
}

static void edit(struct view *view, enum action action, uint32_t key)
{
	struct picker *picker = &view->picker;

	if (view->shows_picker) {
		if (input_edit(&picker->input, action, key)) {
			picker->cursor = 0;
			picker->is_stale = picker->is_touched = true;
			picker->wants_busiest = false;
		}
	} else if (view->prompt == PROMPT_SEARCH) {
		if (input_edit(&view->search, action, key))
			search(view, 1, 0);
	} else if (input_edit(&view_listing(view)->filter, action, key)) {
		reorder(view);
	}
}

static void pick_second(struct view *view, int direction)
{
	uint32_t now = view->model.second;
	uint32_t reach = MIN_OF(now - view->model.first_second, MAX_OF(view->heat_seconds, 1) - 1);
	uint32_t back = view->has_picked_second ? now - view->picked_second : 0;

	if (!view->heat_seconds) {
		view_notify(view, STYLE_PLAIN,
		            "The heat map needs the detail pane and 60 columns.");
	} else if (direction > 0 && !back) {
		view->has_picked_second = false;
	} else {
		back -= view->has_picked_second ? (uint32_t)direction : 0;
		view->picked_second = now - MIN_OF(back, reach);
		view->has_picked_second = true;
	}
}

static bool go_back(struct view *view)
{
	struct listing *listing = view_listing(view);

	if (view->shows_help) {
		view->shows_help = false;
	} else if (view->shows_picker) {
		view->shows_picker = false;
		picker_free(&view->picker);
	} else if (view->focus || view->focus_lock) {
		view->focus = view->focus_lock = 0;
	} else if (view->prompt) {
		edit(view, ACTION_ERASE_ALL, 0);
		view->prompt = PROMPT_NONE;
	} else if (view->has_picked_second) {
		view->has_picked_second = false;
	} else if (view->tab == TAB_FUNCTIONS && view->drills.count) {
		return false;
	} else if (input_edit(&listing->filter, ACTION_ERASE_ALL, 0)) {
		reorder(view);
	}
	return true;
}

static bool enter(struct view *view)
{
	const struct line *line = listing_selected(&view->locks);

	if (view->prompt) {
		view->prompt = PROMPT_NONE;
	} else if (view_mode(view) == MODE_LOCKS) {
		view->focus_lock = line ? line->row->id : 0;
		view->stacks.top = 0;
	} else {
		return false;
	}
	return true;
}

static void zero(struct view *view)
{
	model_zero(&view->model);
	vec_foreach (drill, &view->drills)
		drill_follow(drill, &view->model, true);
	view->has_picked_second = false;
	view_rebuild(view);
}

static bool arrange(struct view *view, enum action action)
{
	struct listing *listing = view_listing(view);

	switch (action) {
	case ACTION_SORT_LEFT:
	case ACTION_SORT_RIGHT:
		listing->sort = columns_beside(&listing->columns, listing->sort,
		                               action == ACTION_SORT_LEFT ? -1 : 1);
		listing->inverted = false;
		break;
	case ACTION_INVERT:
		listing->inverted = !listing->inverted;
		break;
	case ACTION_WINDOW:
		view->window = view->window == WINDOW_RECENT ? WINDOW_WHOLE : WINDOW_RECENT;
		break;
	default:
		return false;
	}
	reorder(view);
	return true;
}

bool view_act(struct view *view, enum action action, uint32_t key)
{
	if (keys_is_motion(action)) {
		move(view, action);
		return true;
	}
	switch (action) {
	case ACTION_BACK:
		return go_back(view);
	case ACTION_ENTER:
		return enter(view);
	case ACTION_TYPE:
	case ACTION_ERASE:
	case ACTION_ERASE_ALL:
		edit(view, action, key);
		return true;
	case ACTION_SEARCH:
		view->prompt = PROMPT_SEARCH;
		view->search = (struct input){0};
		view->search_fails = false;
		return true;
	case ACTION_FILTER:
		view->prompt = PROMPT_FILTER;
		return true;
	case ACTION_NEXT_MATCH:
	case ACTION_PREVIOUS_MATCH:
		search(view, action == ACTION_NEXT_MATCH ? 1 : -1, 1);
		return true;
	case ACTION_EARLIER:
	case ACTION_LATER:
		pick_second(view, action == ACTION_EARLIER ? -1 : 1);
		return true;
	case ACTION_ZERO:
		zero(view);
		return true;
	case ACTION_HELP:
		view->shows_help = true;
		view->help.top = 0;
		return true;
	default:
		return arrange(view, action);
	}
}
