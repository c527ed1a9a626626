#include "ui/top/viewer.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "daemon/channel.h"
#include "ui/client/say.h"
#include "ui/client/trace.h"
#include "ui/top/capture.h"
#include "ui/top/draw/draw.h"
#include "ui/top/terminal/screen.h"
#include "ui/top/terminal/widgets.h"

/* How soon an extra update follows the start, or an action of the user's. */
#define EARLY_NS (300 * NS_PER_MS)

/* A tab gets its probes once it has been open this long, so that passing over it plants none. */
#define DWELL_NS (400 * NS_PER_MS)

enum {
	OUTPUT_SHOWN = 256 << 10, /* bytes */
	WARNINGS_KEPT = 64,
	PIPE_WIDTH = 100,
};

void viewer_init(struct viewer *viewer)
{
	*viewer = (struct viewer){0};
	view_init(&viewer->view);
}

void viewer_free(struct viewer *viewer)
{
	view_free(&viewer->view);
	free(viewer->awaited);
	batch_reader_free(&viewer->batches);
	canvas_free(&viewer->canvas);
	vec_free(&viewer->removed);
	vec_free_with_items(&viewer->warnings);
}

static void warn_once(struct viewer *viewer, const char *text)
{
	vec_foreach (warning, &viewer->warnings)
		if (strcmp(*warning, text) == 0)
			return;
	if (viewer->warnings.count == WARNINGS_KEPT)
		return;
	vec_push(&viewer->warnings, mem_strdup(text));
	if (viewer->view.is_plain)
		say("%s", text);
	else
		view_notify(&viewer->view, STYLE_WARNING, "%s", text);
}

void viewer_on_event(void *viewer, const char *event, const json_t *fields,
                     const struct buffer *payload)
{
	(void)payload;
	if (strcmp(event, "warning") == 0)
		warn_once(viewer, message_text(fields, "text"));
}

/* ---- Figures ---- */

static bool fetch(struct viewer *viewer, struct watch_update *update, struct error *err)
{
	struct view *view = &viewer->view;
	bool threads = model_wants_threads(&view->model, view->by_thread);
	const struct row *focus = map_get(&view->model.functions, view->focus);
	struct buffer bytes = {0};
	json_t *params =
	        json_pack("{sI sb sb sb sI sI}", "since", (json_int_t)view->model.latest.since,
	                  "threads", threads, "heap", viewer->has_opened[TAB_HEAP], "sources",
	                  view->shows_source, "focus", (json_int_t)view->focus, "slower_ns",
	                  (json_int_t)(focus ? view_threshold_ns(view, focus) : 0));
	json_t *result = trace_request(viewer->trace, "watch", "update", params, &bytes, err);
	bool ok = result && watch_update_unpack(buffer_text(&bytes), bytes.size, update, err);

	json_decref(result);
	buffer_free(&bytes);
	return ok;
}

/* Updates are due at the end of each second. An update in between comes from an action of the
 * user's, and is soon followed by another that shows what the action has changed. */
static void schedule_update(struct viewer *viewer, uint64_t now_ns)
{
	uint64_t next_ns = now_ns + NS_PER_S - (now_ns - viewer->began_ns) % NS_PER_S;
	bool is_due = now_ns >= viewer->update_due_ns;

	viewer->update_due_ns = is_due ? next_ns : MIN_OF(next_ns, now_ns + EARLY_NS);
}

/* The second to credit an update's gains to. It is taken from the middle of the time that the
 * update covers, so a slightly late update still counts for the second that has just ended. */
static uint32_t second_of(const struct viewer *viewer, uint64_t now_ns)
{
	uint64_t back_ns = MIN_OF(now_ns - viewer->updated_ns, NS_PER_S) / 2;

	if (viewer->view.is_over)
		return viewer->view.model.second;
	return (uint32_t)(count_subtract(now_ns - back_ns, viewer->began_ns) / NS_PER_S);
}

bool viewer_update(struct viewer *viewer, struct error *err)
{
	struct view *view = &viewer->view;
	uint64_t now_ns = clock_now_ns();
	uint32_t second = second_of(viewer, now_ns);
	struct watch_update update;

	if (view->is_saved) {
		viewer_update_saved(viewer);
		return true;
	}
	schedule_update(viewer, now_ns);
	viewer->updated_ns = now_ns;
	if (!fetch(viewer, &update, err))
		return false;
	viewer_grow_drills(viewer);
	view->frozen = false;
	model_apply(&view->model, &update, second);
	heap_rows_read(&view->heap, &view->model.latest.report);
	viewer_fetch_samples(viewer, second);
	viewer_fill_pages(viewer);
	vec_foreach (drill, &view->drills)
		drill_follow(drill, &view->model, false);
	view_rebuild(view);
	viewer_select_awaited(viewer);
	vec_foreach (warning, &view->model.latest.focus.warnings)
		warn_once(viewer, *warning);
	return true;
}

static bool begin(struct viewer *viewer, bool choose, struct error *err)
{
	struct view *view = &viewer->view;

	view->tab = TAB_FUNCTIONS;
	viewer->began_ns = clock_now_ns();
	viewer->update_due_ns = viewer->began_ns + EARLY_NS;
	if (!trace_open_service(viewer->trace, "watch", err) || !viewer_update(viewer, err))
		return false;
	if (!choose || view->model.functions.count)
		return true;
	if (!view->is_plain) {
		view->tab = TAB_OVERVIEW;
		viewer_fetch_samples(viewer, 0);
		view_rebuild(view);
	} else if (!trace_is_over(viewer->trace)) {
		viewer_open_picker(viewer);
	}
	return true;
}

static int ms_until(uint64_t due_ns)
{
	return (int)MIN_OF(count_subtract(due_ns, clock_now_ns()) / NS_PER_MS + 1, INT_MAX);
}

/* Lock probes that another viewer has asked for are shown at once, so they are shared at once. */
static uint64_t tab_due_ns(const struct view *view)
{
	return view->turned_ns +
	       (view->tab == TAB_LOCKS && view->model.latest.has_locks ? 0 : DWELL_NS);
}

static uint64_t next_due_ns(const struct viewer *viewer)
{
	const struct view *view = &viewer->view;
	uint64_t due_ns =
	        view->frozen || view->is_over ? clock_now_ns() + NS_PER_S : viewer->update_due_ns;

	if (viewer->prepared_ns != view->turned_ns && !view->is_over)
		due_ns = MIN_OF(due_ns, tab_due_ns(view));
	if (viewer->deadline_ns)
		due_ns = MIN_OF(due_ns, viewer->deadline_ns);
	return view->shows_picker ? MIN_OF(due_ns, viewer->offer_due_ns) : due_ns;
}

/* ---- On a terminal ---- */

static void paint(struct viewer *viewer)
{
	struct view *view = &viewer->view;

	/* The output is not refreshed while the user has scrolled back. */
	if (view_mode(view) == MODE_OUTPUT && !view->frozen && !view->output_back.top) {
		buffer_free(&view->output);
		capture_read(viewer->capture, OUTPUT_SHOWN, &view->output);
	}
	screen_prepare(&viewer->canvas);
	draw_view(view, &viewer->canvas);
	screen_show(&viewer->canvas);
}

void viewer_announce(struct viewer *viewer, const char *text)
{
	if (viewer->view.is_plain)
		return;
	view_notify(&viewer->view, STYLE_DIM, "%s", text);
	paint(viewer);
	view_dismiss_notice(&viewer->view);
}

static void press(struct viewer *viewer, uint32_t key)
{
	struct view *view = &viewer->view;
	enum action action = keys_action(view_mode(view), key);
	struct error err;

	view_dismiss_notice(view);
	switch (action) {
	case ACTION_NONE:
		break;
	case ACTION_QUIT:
		viewer->quits = true;
		break;
	case ACTION_REDRAW:
		screen_repaint();
		break;
	case ACTION_SUSPEND:
		screen_suspend();
		break;
	case ACTION_DETAIL:
		view->pane = draw_has_pane(view, viewer->canvas.height) ? PANE_HIDDEN : PANE_SHOWN;
		break;
	default:
		if (!view_act(view, action, key) && !viewer_act(viewer, action, &err))
			view_notify(view, STYLE_WARNING, "%s", err.message);
	}
}

/* Once the trace is over, the screen shows the totals of the whole run. The daemon of a stopped
 * background trace may be gone before it sends the last update. */
static bool take_last_figures(struct viewer *viewer, struct error *err)
{
	struct view *view = &viewer->view;

	view->window = WINDOW_WHOLE;
	view->shows_picker = false;
	view->hold_order_ns = 0;
	view->is_over = viewer_update(viewer, err) || trace_is_stopped(viewer->trace);
	view_rebuild(view);
	return view->is_over;
}

static void expire_notice(struct view *view)
{
	if (view->notice.text && clock_now_ns() > view->notice.until_ns)
		view_dismiss_notice(view);
}

static bool do_what_is_due(struct viewer *viewer, struct error *err)
{
	struct view *view = &viewer->view;
	struct error why;

	expire_notice(view);
	if (view->is_over)
		return true;
	if (trace_is_over(viewer->trace))
		return take_last_figures(viewer, err);
	if (viewer->prepared_ns != view->turned_ns && clock_now_ns() >= tab_due_ns(view)) {
		viewer->prepared_ns = view->turned_ns;
		if (!viewer_prepare_tab(viewer, &why))
			view_notify(view, STYLE_WARNING, "%s", why.message);
	}
	if (!viewer_refresh_picker(viewer, &why))
		view_notify(view, STYLE_WARNING, "%s", why.message);
	if (view->frozen || clock_now_ns() < viewer->update_due_ns || viewer_update(viewer, err))
		return true;
	return trace_is_over(viewer->trace) && take_last_figures(viewer, err);
}

/* The viewer normally stays open after the trace has ended. It closes if -d was given, since nobody
 * may be watching. It also closes if our own daemon has died, since the salvaged report then has
 * later figures than the screen. */
static bool must_end(const struct viewer *viewer)
{
	return viewer->quits || trace_is_interrupted(viewer->trace) ||
	       (trace_end(viewer->trace) == TRACE_BROKEN && !viewer->view.is_joined) ||
	       (viewer->deadline_ns &&
	        (trace_is_over(viewer->trace) || clock_now_ns() >= viewer->deadline_ns));
}

static void take_keys(struct viewer *viewer)
{
	for (uint32_t key; !viewer->quits && (key = screen_key()) != PRESS_NONE;)
		press(viewer, key);
}

bool viewer_run(struct viewer *viewer, bool choose, struct error *err)
{
	if (!begin(viewer, choose, err))
		return false;
	while (!must_end(viewer)) {
		if (!do_what_is_due(viewer, err))
			return false;
		paint(viewer);
		viewer->quits =
		        !screen_wait(trace_fd(viewer->trace), ms_until(next_due_ns(viewer)));
		trace_wait(viewer->trace, 0);
		take_keys(viewer);
	}
	return true;
}

void viewer_browse(struct viewer *viewer)
{
	while (!viewer->quits) {
		expire_notice(&viewer->view);
		paint(viewer);
		viewer->quits = !screen_wait(-1, ms_until(next_due_ns(viewer)));
		take_keys(viewer);
	}
}

/* ---- In a pipe ---- */

static bool print_table(struct viewer *viewer, struct error *err)
{
	struct buffer text = {0};
	struct winsize size = {0};

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	draw_plain(&viewer->view, size.ws_col >= SCREEN_WIDTH_LEAST ? size.ws_col : PIPE_WIDTH,
	           &viewer->canvas);
	canvas_text(&viewer->canvas, &text);

	bool ok = file_write_all(STDOUT_FILENO, text.data, text.size) ||
	          error_set_errno(err, errno, "cannot write to standard output");

	buffer_free(&text);
	return ok;
}

bool viewer_run_plain(struct viewer *viewer, bool choose, uint64_t interval_ns, struct error *err)
{
	struct view *view = &viewer->view;

	if (!begin(viewer, choose, err))
		return false;
	view->picker.wants_busiest = view->shows_picker;

	uint64_t print_due_ns = interval_ns ? count_add(viewer->began_ns, interval_ns) : UINT64_MAX;

	while (!trace_is_over(viewer->trace) && !must_end(viewer)) {
		uint64_t now_ns = clock_now_ns();

		if (!viewer_refresh_picker(viewer, err))
			return trace_is_over(viewer->trace);
		if (now_ns >= MIN_OF(viewer->update_due_ns, print_due_ns) &&
		    !viewer_update(viewer, err))
			return false;
		if (interval_ns && now_ns >= print_due_ns) {
			if (view->model.functions.count && !print_table(viewer, err))
				return false;
			print_due_ns +=
			        ((clock_now_ns() - print_due_ns) / interval_ns + 1) * interval_ns;
		}
		trace_wait(viewer->trace, ms_until(MIN_OF(next_due_ns(viewer), print_due_ns)));
	}
	return true;
}
