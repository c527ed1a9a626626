/* The viewer's actions that need the daemon. */
#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/mem.h"
#include "base/text.h"
#include "ui/client/trace.h"
#include "ui/top/viewer.h"

#define FIRST_OFFERS_NS (200 * NS_PER_MS) /* between offers, until the sample is in */
#define SAMPLING_MOST_NS (30 * NS_PER_S)

enum {
	OFFER_USUAL = 300 /* functions */
};

static json_t *ask(struct viewer *viewer, const char *op, json_t *params, struct error *err)
{
	return trace_request(viewer->trace, "watch", op, params, NULL, err);
}

static bool order(struct viewer *viewer, const char *op, json_t *params, struct error *err)
{
	json_t *result = ask(viewer, op, params, err);
	bool done = result;

	json_decref(result);
	return done;
}

static bool is_tracing(const struct viewer *viewer, struct error *err)
{
	return !viewer->view.is_over ||
	       error_set(err, "The trace is over, so no probe can change.");
}

/* ---- Drills ---- */

static struct drill *find_drill(const struct view *view, uint64_t line)
{
	vec_foreach (drill, &view->drills)
		if (drill->line == line)
			return drill;
	return NULL;
}

static struct drill_callee *find_drill_only(const struct view *view, uint64_t id)
{
	vec_foreach (drill, &view->drills)
		vec_foreach (callee, &drill->callees)
			if (callee->id == id && callee->drill_only)
				return callee;
	return NULL;
}

/* Closes the drills beneath the line first. The request to withdraw can fail only if the probes are
 * already out. */
static void close_drill(struct viewer *viewer, uint64_t line)
{
	drill_vec *drills = &viewer->view.drills;

	for (size_t i = drills->count; i--;) {
		if (drills->items[i].above == line) {
			close_drill(viewer, drills->items[i].line);
			i = drills->count;
		}
	}

	struct drill *drill = find_drill(&viewer->view, line);

	if (!drill)
		return;
	order(viewer, "withdraw", json_pack("{sI}", "request", (json_int_t)drill->request), NULL);
	vec_free(&drill->callees);
	vec_swap_remove(drills, drill - drills->items);
}

void viewer_close_drills(struct viewer *viewer)
{
	close_drill(viewer, 0);
}

/* Closes the drill of the cursor's line, else the drill that the line is in, else the last one. */
static bool close_nearest_drill(struct viewer *viewer, struct error *err)
{
	struct view *view = &viewer->view;
	const struct line *line = listing_selected(&view->functions);
	const struct drill *drill = line ? find_drill(view, line->key) : NULL;

	if (!drill && line)
		drill = find_drill(view, line->parent);
	if (drill)
		listing_select(&view->functions, drill->line);
	close_drill(viewer, (drill ? drill : vec_last(&view->drills))->line);
	return viewer_update(viewer, err);
}

/* Adds those of the daemon's answer that the drill does not have yet. */
static void add_callees(const struct view *view, struct drill *drill, const json_t *answer)
{
	size_t index, known = drill->callees.count;
	json_t *id;

	json_array_foreach (json_object_get(answer, "ids"), index, id) {
		struct drill_callee callee = {.id = (uint64_t)json_integer_value(id)};
		bool is_new = callee.id != drill->id;

		for (size_t i = 0; i < known; i++)
			is_new &= drill->callees.items[i].id != callee.id;
		callee.drill_only = !map_get(&view->model.functions, callee.id) ||
		                    find_drill_only(view, callee.id);
		if (is_new)
			vec_push(&drill->callees, callee);
	}
}

void viewer_grow_drills(struct viewer *viewer)
{
	vec_foreach (drill, &viewer->view.drills) {
		if (!drill->grows)
			continue;
		json_t *answer =
		        ask(viewer, "rows",
		            json_pack("{sI}", "request", (json_int_t)drill->request), NULL);

		add_callees(&viewer->view, drill, answer);
		json_decref(answer);
	}
}

static bool open_drill(struct viewer *viewer, const struct line *line, struct error *err)
{
	struct view *view = &viewer->view;
	struct drill drill = {.line = line->key, .above = line->parent, .id = line->row->id};

	if (line->kind == LINE_SELF || line->kind == LINE_THREAD)
		return error_set(err, "Move to a function's own line first.");
	if (line->depth + 1 >= LINE_DEPTH_LIMIT)
		return error_set(err, "Callees go %d deep at most. Add this one with a, and go on.",
		                 LINE_DEPTH_LIMIT);
	viewer_announce(viewer, "Probing its callees");

	json_t *result = ask(viewer, "callees", json_pack("{sI}", "id", (json_int_t)drill.id), err);

	if (!result)
		return false;
	drill.request = (uint64_t)json_integer_value(json_object_get(result, "request"));
	drill.grows = json_is_true(json_object_get(result, "grows"));
	add_callees(view, &drill, result);
	json_decref(result);
	vec_push(&view->drills, drill);
	view->functions.shows_children = listing_select(&view->functions, drill.line);
	view->hold_order_ns = 0;
	return viewer_update(viewer, err);
}

/* ---- One probe ---- */

static bool change(struct viewer *viewer, uint64_t id, const char *action, struct error *err)
{
	return order(viewer, "change", json_pack("{sI ss}", "id", (json_int_t)id, "action", action),
	             err) &&
	       viewer_update(viewer, err);
}

static bool remove_probe(struct viewer *viewer, const struct row *row, struct error *err)
{
	struct view *view = &viewer->view;
	uint64_t id = row->id;

	view_notify(view, STYLE_PLAIN, "Removed %s. u brings it back.", row->name);
	for (size_t i = view->drills.count; i--;) {
		if (view->drills.items[i].id == id) {
			close_drill(viewer, view->drills.items[i].line);
			i = view->drills.count;
		}
	}
	vec_push(&viewer->removed, id);
	return change(viewer, id, "remove", err);
}

static bool undo_removal(struct viewer *viewer, struct error *err)
{
	if (!viewer->removed.count)
		return error_set(err, "Nothing has been removed.");

	uint64_t id = viewer->removed.items[--viewer->removed.count];

	if (!change(viewer, id, "restore", err))
		return false;
	listing_select(&viewer->view.functions, listing_key(id));
	return true;
}

static bool act_on_line(struct viewer *viewer, enum action action, struct error *err)
{
	struct view *view = &viewer->view;
	const struct line *line = listing_selected(&view->functions);

	if (!line)
		return true;
	listing_select(&view->functions, line->key);
	if (action == ACTION_ENTER || action == ACTION_SOURCE) {
		view->shows_source =
		        action == ACTION_SOURCE && !(view->focus && view->shows_source);
		view->has_scrolled_source = false;
		view->focus = view->focus ?: line->function->id;
		view->call_cursor = 0;
		return viewer_update(viewer, err);
	}
	if (action == ACTION_CALLEES && find_drill(view, line->key))
		return close_nearest_drill(viewer, err);
	if (!is_tracing(viewer, err))
		return false;
	if (action == ACTION_CALLEES)
		return open_drill(viewer, line, err);
	if (action == ACTION_REMOVE)
		return remove_probe(viewer, line->function, err);
	line->function->paused_here = !line->function->paused;
	return change(viewer, line->function->id, line->function->paused ? "resume" : "pause", err);
}

/* ---- The picker ---- */

void viewer_open_picker(struct viewer *viewer)
{
	picker_free(&viewer->view.picker);
	viewer->view.picker.opened_ns = clock_now_ns();
	viewer->view.picker.is_stale = true;
	viewer->view.shows_picker = true;
}

static bool order_is_fixed(const struct picker *picker)
{
	return picker->is_touched && picker->offer.sampled;
}

static bool fetch_offer(struct viewer *viewer, size_t limit, struct error *err)
{
	struct picker *picker = &viewer->view.picker;
	bool samples =
	        clock_now_ns() - picker->opened_ns < SAMPLING_MOST_NS && !order_is_fixed(picker);
	json_t *result = ask(viewer, "offer",
	                     json_pack("{so sI sb}", "text", json_text(picker->input.text), "limit",
	                               (json_int_t)limit, "sample", samples),
	                     err);

	picker->is_stale = false;
	viewer->offer_due_ns = UINT64_MAX;
	if (!result)
		return false;
	watch_offer_free(&picker->offer);
	watch_offer_from_json(result, &picker->offer);
	json_decref(result);
	if (samples)
		viewer->offer_due_ns =
		        clock_now_ns() + (picker->offer.sampled ? NS_PER_S : FIRST_OFFERS_NS);
	return true;
}

static void leave_overview(struct view *view)
{
	if (view->tab != TAB_OVERVIEW)
		return;
	view_turn_to(view, TAB_FUNCTIONS);
	view->is_from_overview = true;
}

/* Takes over the result of adding probes, and shows them. */
static bool show_added(struct viewer *viewer, json_t *result, struct error *err)
{
	struct view *view = &viewer->view;
	json_t *id, *ids = json_object_get(result, "ids");
	uint64_t only = json_array_size(ids) == 1 ? json_integer_value(json_array_get(ids, 0)) : 0;
	size_t index;

	if (!result)
		return false;
	json_array_foreach (ids, index, id)
		for (struct drill_callee *callee;
		     (callee = find_drill_only(view, (uint64_t)json_integer_value(id)));)
			callee->drill_only = false;
	json_decref(result);
	view->shows_picker = false;
	picker_free(&view->picker);
	view->functions.filter = (struct input){0};
	view->hold_order_ns = 0;
	leave_overview(view);
	if (!viewer_update(viewer, err))
		return false;
	if (view->model.functions.count > 1)
		listing_select(&view->functions, listing_key(only));
	return true;
}

static bool add_busiest(struct viewer *viewer, struct error *err)
{
	struct picker *picker = &viewer->view.picker;

	picker->wants_busiest = !picker->offer.sampled;
	if (picker->wants_busiest)
		return true;
	viewer_announce(viewer, "Adding probes");
	return show_added(viewer, ask(viewer, "busiest", NULL, err), err);
}

bool viewer_refresh_picker(struct viewer *viewer, struct error *err)
{
	struct picker *picker = &viewer->view.picker;
	bool is_due = clock_now_ns() >= viewer->offer_due_ns;

	if (!viewer->view.shows_picker)
		return true;
	if (order_is_fixed(picker))
		viewer->offer_due_ns = UINT64_MAX;
	if (!picker->is_stale && (!is_due || order_is_fixed(picker)))
		return true;
	return fetch_offer(viewer, OFFER_USUAL, err) &&
	       (!picker->wants_busiest || add_busiest(viewer, err));
}

/* Adds the marked functions, or else the cursor's function. If there is neither, it sends the typed
 * text, so that the daemon explains why nothing matches. */
static bool add_chosen(struct viewer *viewer, struct error *err)
{
	const struct picker *picker = &viewer->view.picker;
	const struct offered_function *function = picker_function(picker, picker->cursor);

	if (!picker->marks.count && !function && picker_shortcut(picker) == SHORTCUT_BUSIEST)
		return add_busiest(viewer, err);

	json_t *patterns = json_array();

	vec_foreach (mark, &picker->marks)
		json_array_append_new(patterns, json_text(*mark));
	if (!picker->marks.count)
		json_array_append_new(patterns,
		                      json_text(function ? function->pattern : picker->input.text));
	viewer_announce(viewer, "Adding probes");
	return show_added(viewer, ask(viewer, "add", json_pack("{so}", "patterns", patterns), err),
	                  err);
}

static bool mark_all(struct viewer *viewer, struct error *err)
{
	struct picker *picker = &viewer->view.picker;

	if (picker->offer.matched > OFFER_LIMIT)
		return error_set(err,
		                 "At most %s can be marked. For more, type a glob such as '*'.",
		                 text_count(OFFER_LIMIT).text);
	if (picker->offer.matched > picker->offer.functions.count &&
	    !fetch_offer(viewer, OFFER_LIMIT, err))
		return false;
	picker_toggle_all(picker);
	return true;
}

static bool act_in_picker(struct viewer *viewer, enum action action, struct error *err)
{
	struct picker *picker = &viewer->view.picker;

	/* The offer may still be for an earlier text, if the user types fast. */
	if (picker->is_stale && !fetch_offer(viewer, OFFER_USUAL, err))
		return false;
	if (action == ACTION_ENTER)
		return add_chosen(viewer, err);
	picker->is_touched = true;
	if (action == ACTION_MARK_ALL)
		return mark_all(viewer, err);
	picker_toggle(picker);
	return true;
}

/* ---- A row of the Overview ---- */

static bool select_function(struct view *view, const char *name)
{
	vec_foreach (line, &view->functions.lines)
		if (line->kind == LINE_ROW && strcmp(line->row->name, name) == 0)
			return listing_select(&view->functions, line->key);
	return false;
}

/* A Python function gets its row only at its next call, so it is selected when that comes. */
static bool time_frame(struct viewer *viewer, const char *pattern, const char *name,
                       struct error *err)
{
	viewer_announce(viewer, "Adding probes");
	free(viewer->awaited);
	viewer->awaited = mem_strdup(name);
	return show_added(
	        viewer,
	        ask(viewer, "add", json_pack("{s[o]}", "patterns", json_text(pattern)), err), err);
}

void viewer_select_awaited(struct viewer *viewer)
{
	if (!viewer->awaited ||
	    (viewer->view.is_from_overview && !select_function(&viewer->view, viewer->awaited)))
		return;
	free(viewer->awaited);
	viewer->awaited = NULL;
}

/* A function that cannot be timed shows its source instead. */
static bool act_on_frame(struct viewer *viewer, enum action action, struct error *err)
{
	struct view *view = &viewer->view;
	struct tree *tree = &view->overview.tree;
	const struct report_frame *frame = tree_selected(tree);

	if (!frame || view->overview.source_name)
		return true;
	tree_select(tree, tree->cursor);
	if (action == ACTION_ENTER && view->is_over && select_function(view, frame->name)) {
		leave_overview(view);
		return true;
	}

	bool times = action == ACTION_ENTER && !view->is_over;
	char *pattern = times ? batch_pattern(&viewer->batches, frame) : NULL;

	if (pattern) {
		bool ok = time_frame(viewer, pattern, frame->name, err);

		free(pattern);
		return ok;
	}
	if (times)
		view_notify(view, STYLE_PLAIN, "%s, so these are its samples.",
		            frame->runtime == RUNTIME_JAVA || frame->runtime == RUNTIME_JS
		                    ? "Code that a JIT compiles cannot be timed"
		                    : "No probe fits this code");
	view->overview.source_name = mem_strdup(frame->name);
	view->has_scrolled_source = false;
	viewer_fill_pages(viewer);
	return true;
}

/* ---- The rest ---- */

bool viewer_prepare_tab(struct viewer *viewer, struct error *err)
{
	static const struct {
		const char *service, *remark;
	} needs[TAB_OUTPUT + 1] = {[TAB_LOCKS] = {"locks", "Adding the lock probes"},
	                           [TAB_HEAP] = {"heap", "Adding the heap probes"}};
	enum tab tab = viewer->view.tab;

	if (view_shows_samples(&viewer->view) && !viewer->is_sampling)
		return viewer_update(viewer, err);
	if (!needs[tab].service || viewer->has_opened[tab])
		return true;
	viewer_announce(viewer, needs[tab].remark);
	viewer->has_opened[tab] = trace_open_service(viewer->trace, needs[tab].service, err);
	return viewer->has_opened[tab] && viewer_update(viewer, err);
}

static bool split_by_thread(struct viewer *viewer, struct error *err)
{
	struct view *view = &viewer->view;
	const struct line *line = listing_selected(&view->functions);

	if (line && line->kind == LINE_THREAD)
		listing_select(&view->functions, line->parent);
	view->by_thread = !view->by_thread;
	view->hold_order_ns = 0;
	view_rebuild(view);
	return viewer_update(viewer, err);
}

bool viewer_act(struct viewer *viewer, enum action action, struct error *err)
{
	struct view *view = &viewer->view;

	if (view->shows_picker)
		return act_in_picker(viewer, action, err);
	switch (action) {
	case ACTION_ADD:
		if (!is_tracing(viewer, err))
			return false;
		viewer_open_picker(viewer);
		return true;
	case ACTION_UNDO:
		return is_tracing(viewer, err) && undo_removal(viewer, err);
	case ACTION_BACK:
		return close_nearest_drill(viewer, err);
	case ACTION_THREADS:
		return split_by_thread(viewer, err);
	case ACTION_SAVE:
		return viewer_save(viewer, err);
	case ACTION_FREEZE:
		view->frozen = !view->frozen && !view->is_over;
		/* With no update due, schedule_update adds an early one after the thaw. */
		viewer->update_due_ns = clock_now_ns() + NS_PER_S;
		return view->frozen || viewer_update(viewer, err);
	default:
		return (view->tab == TAB_OVERVIEW ? act_on_frame : act_on_line)(viewer, action,
		                                                                err);
	}
}
