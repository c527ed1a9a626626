/* One function's slowest calls and calls in flight, the stack of one of them, and its callers. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kinds/profile.h"
#include "report/kinds/time.h"
#include "report/text/page.h"
#include "ui/top/draw/draw.h"
#include "ui/top/draw/why.h"
#include "ui/top/terminal/widgets.h"

enum {
	DURATION_WIDTH = 9,
	WHEN_WIDTH = 14,
	THREAD_WIDTH = 22,
	WHEN_SCREEN_WIDTH = 60, /* a narrower screen does not say when a call was made */
	THREAD_SCREEN_WIDTH = 100,
	SIDE_BY_SIDE_WIDTH = 100,
	CALLERS_LINES_LEAST = 3,
	VALUES_LINES_MOST = 3,
	WHY_LINES_MOST = 6,
};

/* A slow call or a call in flight. */
struct call {
	uint64_t duration_ns;
	int tid;
	const report_stack *stack;
	const struct report_slow_call *slow; /* or NULL */
	bool before_attach;
};

static struct call call_at(const struct report_function *function, size_t index)
{
	if (index < function->slowest.count) {
		const struct report_slow_call *slow = &function->slowest.items[index];

		return (struct call){slow->duration_ns, slow->tid, &slow->stack, slow, false};
	}

	const struct report_in_flight *flight =
	        &function->in_flight.items[index - function->slowest.count];

	return (struct call){flight->age_ns, flight->tid, &flight->stack, NULL,
	                     flight->before_attach};
}

/* "(key=7, name="x") = 0". The caller frees it. */
static char *describe_values(const struct call *call, bool with_types)
{
	struct buffer text = {0};

	if (!call->slow) {
		buffer_printf(&text, "not back yet%s",
		              call->before_attach ? "; it began before its probes went in" : "");
		return buffer_take(&text);
	}
	if (!call->slow->args.count && !call->slow->retval)
		return mem_strdup("-");
	buffer_printf(&text, "(");
	vec_foreach (arg, &call->slow->args)
		buffer_printf(&text, "%s%s%s%s=%s", arg == call->slow->args.items ? "" : ", ",
		              with_types && arg->type ? arg->type : "",
		              with_types && arg->type && !strchr(arg->type, '*') ? " " : "",
		              arg->name ? arg->name : "?", arg->value ? arg->value : "?");
	buffer_printf(&text, ")");
	if (call->slow->retval)
		buffer_printf(&text, " = %s", call->slow->retval);
	return buffer_take(&text);
}

static struct text_number time_of_day(const struct call *call)
{
	struct text_number result = {"in flight"};
	time_t seconds = call->slow ? (time_t)(call->slow->start_unix_ns / NS_PER_S) : 0;
	struct tm local;

	if (call->slow && localtime_r(&seconds, &local))
		snprintf(result.text, sizeof(result.text), "%02d:%02d:%02d.%03u",
		         local.tm_hour % 24, local.tm_min % 60, local.tm_sec % 61,
		         (unsigned)(call->slow->start_unix_ns / NS_PER_MS % 1000));
	return result;
}

static void draw_columns(struct pen *pen, enum style style, const char *const texts[4])
{
	pen->x = 0;
	pen_right(pen, style, texts[0], DURATION_WIDTH);
	pen->x += 2;
	if (pen->canvas->width >= WHEN_SCREEN_WIDTH) {
		pen_text(&(struct pen){pen->canvas, pen->x, pen->y}, style, texts[1]);
		pen->x += WHEN_WIDTH;
	}
	if (pen->canvas->width >= THREAD_SCREEN_WIDTH) {
		pen_name(&(struct pen){pen->canvas, pen->x, pen->y}, style, texts[2],
		         THREAD_WIDTH - 2);
		pen->x += THREAD_WIDTH;
	}
	pen_sentence(pen, style, texts[3]);
	pen_newline(pen);
}

static void draw_calls(struct view *view, const struct report_function *function, size_t count,
                       struct canvas *canvas)
{
	struct pen pen = {.canvas = canvas};

	view->call_page = (size_t)MAX_OF(canvas->height - 1, 0);
	view->call_scroll =
	        scroll_to_show(view->call_scroll, view->call_cursor, count, view->call_page);
	draw_columns(&pen, STYLE_HEADING,
	             (const char *[]){"SLOWEST", "BEGAN", "THREAD", "ARGUMENTS AND RESULT"});
	for (size_t i = view->call_scroll; i < count && pen.y < canvas->height; i++) {
		struct call call = call_at(function, i);
		char *values = describe_values(&call, false);

		draw_columns(&pen, STYLE_PLAIN,
		             (const char *[]){
		                     text_duration(call.duration_ns).text, time_of_day(&call).text,
		                     model_thread_label(&view->model, call.tid).text, values});
		if (i == view->call_cursor)
			widget_cursor(canvas, pen.y - 1);
		free(values);
	}
}

static void draw_stack(const struct call *call, struct pen pen, int lines, int columns)
{
	pen_text(&pen, STYLE_HEADING, " STACK OF THIS CALL");
	pen.x = 1;
	pen.y++;
	if (call->stack->count)
		widget_stack(&pen, call->stack, lines - 1, columns);
	else
		pen_text(&pen, STYLE_DIM,
		         call->slow ? "not known" : "taken once it is a second old");
}

static void draw_sampled_callers(const struct view *view, struct pen pen)
{
	const struct report *focus = &view->model.latest.focus;
	int left = pen.x;
	uint64_t total = 0;

	vec_foreach (sample, &report_profile(focus)->samples)
		total += sample->count;
	pen_text(&pen, STYLE_HEADING, "CALLERS");
	pen_printf(&pen, STYLE_DIM, "  by time, from %s", counted(total, "stack sample").text);
	vec_foreach (sample, &report_profile(focus)->samples) {
		pen.x = left;
		if (++pen.y >= pen.canvas->height)
			return;
		pen_right(&pen, STYLE_ACCENT, share_of(sample->count, total).text, 5);
		pen.x += 2;
		widget_path(&pen, &sample->stack, 0, pen_room(&pen));
	}
}

static void draw_lower_part(const struct view *view, const struct call *call, struct canvas *canvas)
{
	struct pen pen = {.canvas = canvas};
	char *values = describe_values(call, true);
	char *name = text_safe(model_thread_label(&view->model, call->tid).text);
	int callers = 1 + (int)MIN_OF(report_profile(&view->model.latest.focus)->samples.count,
	                              CALLERS_LINES_LEAST);

	widget_title(&pen, text_duration(call->duration_ns).text, name);
	pen.x = 1;
	if (strcmp(values, "-") != 0)
		pen_wrap(&pen, STYLE_PLAIN, values, MIN_OF(VALUES_LINES_MOST, canvas->height / 4));
	if (call->slow)
		draw_why(&pen, &call->slow->why,
		         MIN_OF(WHY_LINES_MOST, (canvas->height - pen.y) / 2));
	pen.x = 0;
	free(values);
	free(name);

	int room = canvas->height - pen.y;

	if (canvas->width >= SIDE_BY_SIDE_WIDTH) {
		int middle = canvas->width * 9 / 20;

		draw_stack(call, pen, room, middle - 3);
		draw_sampled_callers(view, (struct pen){canvas, middle, pen.y});
		return;
	}

	int lines = MIN_OF(1 + MAX_OF((int)call->stack->count, 1), MAX_OF(room - callers, 3));

	draw_stack(call, pen, lines, canvas->width - 1);
	draw_sampled_callers(view, (struct pen){canvas, 1, pen.y + lines});
}

static void draw_title(const struct view *view, const struct row *row, struct canvas *canvas)
{
	uint64_t slower_ns =
	        view_focus(view) ? report_time(&view->model.latest.focus)->slower_ns : 0;
	struct buffer facts = {0};

	if (row->location)
		buffer_printf(&facts, "%s  ", row->location);
	if (view->is_over)
		buffer_printf(&facts, "the calls that were kept");
	else if (slower_ns > 1)
		buffer_printf(&facts, "watching for calls over %s",
		              text_duration_short(slower_ns).text);
	else
		buffer_printf(&facts, "watching every call");
	widget_title(&(struct pen){.canvas = canvas}, row->name, facts.data);
	buffer_free(&facts);
}

static const char *why_no_calls(const struct view *view, const struct row *row)
{
	if (view->is_over)
		return "No slow call was kept. Next time, open this page earlier or use --slower.";
	if (row->paused && !row->paused_here)
		return "This probe is paused, so it sees no calls. Esc, then p, resumes it. "
		       "Or time one of its callers from the Overview (Esc, then 1).";
	if (row->paused)
		return "This probe is paused, so it sees no calls. Esc, then p, resumes it.";
	return "Waiting for a slow call.";
}

void draw_callers(struct view *view, struct canvas *canvas)
{
	const struct row *row = map_get(&view->model.functions, view->focus);
	const struct report_function *function = view_focus(view);
	size_t count = function ? function->slowest.count + function->in_flight.count : 0;
	struct canvas rest = *canvas, title = canvas_take_top(&rest, 1);

	draw_title(view, row, &title);
	if (!count) {
		struct pen pen = {&rest, 1, 0};

		pen_wrap(&pen, STYLE_PLAIN, why_no_calls(view, row), 2);
		pen.y++;
		if (function)
			draw_sampled_callers(view, pen);
		return;
	}

	struct pen sentence = {&rest, 1, 0};

	draw_why_sentence(&sentence, &function->why, MIN_OF(rest.height / 5, 2));
	canvas_take_top(&rest, sentence.y);

	/* The list keeps its size while calls in flight come and go. */
	int wanted = 1 + (int)MAX_OF(count, REPORT_SLOWEST_KEPT + 1);
	struct canvas list = canvas_take_top(&rest, MIN_OF(wanted, MAX_OF(rest.height * 2 / 5, 2)));

	view->call_cursor = keys_move(ACTION_NONE, view->call_cursor, count, 0);

	struct call call = call_at(function, view->call_cursor);

	draw_calls(view, function, count, &list);
	draw_lower_part(view, &call, &rest);
}
