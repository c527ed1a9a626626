#include "ui/top/state/view.h"

#include <math.h>

#include "base/clock.h"
#include "base/macros.h"
#include "report/kinds/time.h"

#define HOLD_ORDER_NS (3 * NS_PER_S)
#define NOTICE_NS (8 * NS_PER_S)

void view_init(struct view *view)
{
	*view = (struct view){
	        .heat_step_ns = NS_PER_S, .functions.sort = COLUMN_TIME, .locks.sort = COLUMN_WAIT};
}

void view_free(struct view *view)
{
	vec_foreach (drill, &view->drills)
		vec_free(&drill->callees);
	vec_free(&view->drills);
	listing_free(&view->functions);
	listing_free(&view->locks);
	heap_rows_free(&view->heap);
	overview_free(&view->overview);
	model_free(&view->model);
	picker_free(&view->picker);
	buffer_free(&view->output);
	view_dismiss_notice(view);
}

enum mode view_mode(const struct view *view)
{
	static const enum mode tabs[] = {
	        [TAB_OVERVIEW] = MODE_OVERVIEW, [TAB_FUNCTIONS] = MODE_FUNCTIONS,
	        [TAB_LOCKS] = MODE_LOCKS,       [TAB_HEAP] = MODE_HEAP,
	        [TAB_THREADS] = MODE_THREADS,   [TAB_OUTPUT] = MODE_OUTPUT};

	if (view->shows_help)
		return MODE_HELP;
	if (view->shows_picker)
		return MODE_PICKER;
	if (view->focus)
		return view->shows_source ? MODE_SOURCE : MODE_CALLERS;
	if (view->overview.source_name)
		return MODE_SOURCE;
	if (view->focus_lock || view->focus_site)
		return MODE_STACKS;
	return view->prompt ? MODE_PROMPT : tabs[view->tab];
}

struct listing *view_listing(struct view *view)
{
	return view->tab == TAB_LOCKS ? &view->locks : &view->functions;
}

/* The tab's, or NULL. */
static struct sheet *sheet_of(struct view *view)
{
	if (view->tab == TAB_HEAP)
		return &view->heap.sheet;
	return view->tab == TAB_THREADS ? &view->overview.thread_sheet : NULL;
}

struct input *view_filter(struct view *view)
{
	if (view->tab == TAB_OVERVIEW)
		return &view->overview.tree.filter;
	return sheet_of(view) ? &sheet_of(view)->filter : &view_listing(view)->filter;
}

void view_turn_to(struct view *view, enum tab tab)
{
	view->tab = tab;
	view->turned_ns = clock_now_ns();
	view->is_from_overview = view->has_picked_second = false;
	view->output_back.top = 0;
	view_rebuild(view);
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
	overview_rebuild(&view->overview, view->window, source.keep_order,
	                 view->tab == TAB_OVERVIEW);
	heap_rows_list(&view->heap, &view->model.latest.report, view->window, source.keep_order);
	if (!heap_rows_find(&view->heap, view->focus_site))
		view->focus_site = 0;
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

uint64_t view_threshold_ns(const struct view *view, const struct row *row)
{
	bool is_waiting = view_focus(view) && !view_focus(view)->slowest.count;
	const struct figures *recent = &row->series.recent;
	double rate = figures_rate(recent, recent->returns);
	/* The threshold is chosen so that about this many calls a second exceed it. */
	double wanted = is_waiting ? REPORT_SLOWEST_KEPT : 1;
	double percent = rate > wanted ? fmin(100 - 100 * wanted / rate, 99) : 0;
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

static void move_in_tree(struct overview *overview, enum action action)
{
	if (overview->is_flame && overview->tree.cursor)
		tree_step(&overview->tree, action, overview->flame_least);
	else
		outline_act(&overview->outline, &overview->tree, action);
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
		if (view->tab == TAB_OVERVIEW)
			move_in_tree(&view->overview, motion);
		else if (sheet_of(view))
			sheet_move(sheet_of(view), motion);
		else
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

static bool find_match(struct view *view, int direction, size_t skip)
{
	if (sheet_of(view))
		return sheet_search(sheet_of(view), &view->search, direction, skip);
	if (view->tab != TAB_OVERVIEW)
		return listing_search(view_listing(view), &view->search, direction, skip);
	view->overview.outline.is_on_fold = false;
	return tree_search(&view->overview.tree, &view->search, direction, skip);
}

static void search(struct view *view, int direction, size_t skip)
{
	view->search_fails = view->search.text[0] && !find_match(view, direction, skip);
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
	} else if (input_edit(view_filter(view), action, key)) {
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
	if (view->shows_help) {
		view->shows_help = false;
	} else if (view->shows_picker) {
		view->shows_picker = false;
		picker_free(&view->picker);
	} else if (view->focus || view->focus_lock || view->focus_site) {
		view->focus = view->focus_lock = view->focus_site = 0;
	} else if (view->overview.source_name) {
		overview_close_source(&view->overview);
	} else if (view->prompt) {
		edit(view, ACTION_ERASE_ALL, 0);
		view->prompt = PROMPT_NONE;
	} else if (view->has_picked_second) {
		view->has_picked_second = false;
	} else if (view->tab == TAB_FUNCTIONS && view->drills.count) {
		return false;
	} else if (input_edit(view_filter(view), ACTION_ERASE_ALL, 0)) {
		reorder(view);
	} else if (view->is_from_overview) {
		view_turn_to(view, TAB_OVERVIEW);
	} else if (view->tab == TAB_OVERVIEW && view->overview.zooms.count) {
		bool is_from_threads = overview_zoom_out(&view->overview);

		reorder(view);
		if (is_from_threads)
			view_turn_to(view, TAB_THREADS);
	}
	return true;
}

static void enter_thread(struct view *view)
{
	struct sheet *sheet = &view->overview.thread_sheet;

	if (!sheet_selected(sheet))
		return;
	sheet->moved = true;
	overview_zoom_in(&view->overview, NULL, (pid_t)sheet_selected(sheet)->key, true);
	view->hold_order_ns = 0;
	view_turn_to(view, TAB_OVERVIEW);
}

static bool enter(struct view *view)
{
	const struct line *line = listing_selected(&view->locks);
	const struct sheet_row *site = sheet_selected(&view->heap.sheet);

	if (view->prompt) {
		view->prompt = PROMPT_NONE;
	} else if (view_mode(view) == MODE_LOCKS) {
		view->focus_lock = line ? line->row->id : 0;
		view->stacks.top = 0;
	} else if (view_mode(view) == MODE_HEAP) {
		view->focus_site = site ? site->key : 0;
		view->heap.sheet.moved = site;
		view->stacks.top = 0;
	} else if (view_mode(view) == MODE_THREADS) {
		enter_thread(view);
	} else {
		return false;
	}
	return true;
}

static void zero(struct view *view)
{
	model_zero(&view->model);
	overview_zero(&view->overview);
	vec_foreach (drill, &view->drills)
		drill_follow(drill, &view->model, true);
	view->has_picked_second = false;
	view_rebuild(view);
}

static void sort_beside(struct view *view, int direction)
{
	struct listing *listing = view_listing(view);

	if (sheet_of(view)) {
		sheet_sort_beside(sheet_of(view), direction);
		return;
	}
	listing->sort = columns_beside(&listing->columns, listing->sort, direction);
	listing->inverted = false;
}

static void invert(struct view *view)
{
	struct tree *tree = &view->overview.tree;
	bool *inverted = view->tab == TAB_OVERVIEW ? &tree->inverted
	                 : sheet_of(view)          ? &sheet_of(view)->inverted
	                                           : &view_listing(view)->inverted;

	*inverted = !*inverted;
	tree->moved &= view->tab != TAB_OVERVIEW;
}

static void zoom_in(struct view *view, enum action action)
{
	struct overview *overview = &view->overview;
	struct tree *tree = &overview->tree;
	const struct report_frame *frame = tree_selected(tree);

	if (!frame)
		return;
	if (action == ACTION_FOCUS) {
		overview_zoom_in(overview, frame->name, tree->tid, false);
		return;
	}

	pid_t tid = tree->tid ? 0 : tree_main_thread(tree, &overview->samples, view->window);

	if (tid || tree->tid)
		overview_zoom_in(overview, tree->focus, tid, false);
	else
		view_notify(view, STYLE_PLAIN, "These samples name no thread.");
}

static void turn_tab(struct view *view, enum action action, uint32_t key)
{
	unsigned count = TAB_OUTPUT + view->has_output;

	if (action != ACTION_NUMBERED_TAB)
		view_turn_to(view,
		             (view->tab + (action == ACTION_NEXT_TAB ? 1 : count - 1)) % count);
	else if (key - '1' < count)
		view_turn_to(view, key - '1');
}

static bool arrange(struct view *view, enum action action)
{
	switch (action) {
	case ACTION_SORT_LEFT:
	case ACTION_SORT_RIGHT:
		sort_beside(view, action == ACTION_SORT_LEFT ? -1 : 1);
		break;
	case ACTION_INVERT:
		invert(view);
		break;
	case ACTION_FOCUS:
	case ACTION_ONE_THREAD:
		zoom_in(view, action);
		break;
	case ACTION_IDLE:
		view->overview.tree.shows_idle = !view->overview.tree.shows_idle;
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
	if (keys_is_motion(action) || action == ACTION_EXPAND || action == ACTION_COLLAPSE) {
		move(view, action);
		return true;
	}
	if (view->is_saved && (action == ACTION_WINDOW || action == ACTION_ZERO)) {
		view_notify(view, STYLE_PLAIN, "A saved report has only the totals of its run.");
		return true;
	}
	switch (action) {
	case ACTION_NEXT_TAB:
	case ACTION_PREVIOUS_TAB:
	case ACTION_NUMBERED_TAB:
		turn_tab(view, action, key);
		return true;
	case ACTION_FLAME:
		view->overview.is_flame = !view->overview.is_flame;
		view->overview.outline.is_on_fold = false;
		return true;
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
