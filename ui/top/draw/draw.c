/* The frame around every screen of a trace: header, tabs, banner, notice and key bar. */
#include "ui/top/draw/draw.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"
#include "report/kinds/locks.h"
#include "report/text/page.h"
#include "ui/top/terminal/glyphs.h"
#include "ui/top/terminal/widgets.h"

enum {
	PANE_SCREEN_HEIGHT = 20, /* a lower screen shows the detail pane only on request */
	PANE_HEIGHT_LEAST = 9,
	PANE_HEIGHT_MOST = 20,
	VITALS_SCREEN_HEIGHT = 10, /* a lower screen has no vital signs */
	TABS_SCREEN_WIDTH = 60,    /* a narrower screen shortens the names of the other tabs */
	SHORT_TAB_WIDTH = 3,
	HEADER_GAP = 2,
	PROMPT_KEYS_WIDTH = 21,
	HINT_SCREEN_WIDTH = 80,        /* a narrower screen has no hint in the picker */
	GROWTH_BYTES_LEAST = 16 << 10, /* a second; less is not shown */
	HIGH_OVERHEAD_PERCENT = 5,
	WIDE_RANGE_PERCENT = 5, /* a narrower range of the overhead is not shown */
};

/* ---- The header ---- */

struct fact {
	char text[96];
	enum style style;
	int rank; /* a narrow header drops the highest first */
	bool at_right;
};

typedef VEC(struct fact) fact_vec;

__attribute__((format(printf, 4, 5))) static void
add_fact(fact_vec *facts, int rank, enum style style, const char *format, ...)
{
	struct fact fact = {.style = style, .rank = rank};
	va_list args;

	va_start(args, format);
	vsnprintf(fact.text, sizeof(fact.text), format, args);
	va_end(args);
	vec_push(facts, fact);
}

static struct text_number clock_text(uint64_t ns)
{
	struct text_number result;
	uint64_t s = ns / NS_PER_S;

	if (s >= 3600)
		snprintf(result.text, sizeof(result.text), "%" PRIu64 ":%02u:%02u", s / 3600,
		         (unsigned)(s / 60 % 60), (unsigned)(s % 60));
	else
		snprintf(result.text, sizeof(result.text), "%02u:%02u", (unsigned)(s / 60),
		         (unsigned)(s % 60));
	return result;
}

static struct text_number estimate_text(double percent)
{
	struct text_number result = {"<0.1%"};

	if (percent >= 0.1)
		snprintf(result.text, sizeof(result.text), "~%.*f%%", percent < 0.95,
		         MIN_OF(percent, 1e9));
	return result;
}

static void add_target_facts(const struct view *view, fact_vec *facts)
{
	const struct report *report = &view->model.latest.report;
	const struct report_run *run = &report->run;
	char *program = report_program(report);
	size_t processes = view->is_over ? 0 : view->overview.threads.processes;
	bool is_system = !run->pids.count || strcmp(run->command ?: "", REPORT_WHOLE_SYSTEM) == 0;

	/* A server may have given itself a title, such as "nginx: master process". */
	*strchrnul(program, ':') = '\0';
	add_fact(facts, 7, STYLE_HEADING, "sonde top");
	if (!is_system)
		add_fact(facts, 2, STYLE_BOLD, "%.24s %d", program, run->pids.items[0]);
	else
		add_fact(facts, 2, STYLE_BOLD, "%.24s", run->command ?: "");
	free(program);
	processes = processes ?: run->pids.count;
	if (processes > 1 && is_system)
		add_fact(facts, 6, STYLE_PLAIN, "%zu processes", processes);
	else if (processes > 1 && view->has_workers)
		add_fact(facts, 3, STYLE_PLAIN, "+%s", counted(processes - 1, "worker").text);
	else if (processes > 1)
		add_fact(facts, 6, STYLE_PLAIN, "and %zu more", processes - 1);
	if (view->is_saved)
		add_fact(facts, 0, STYLE_WARNING, "saved");
	else if (run->exited)
		add_fact(facts, 0, STYLE_WARNING, "exited with status %d", run->exit_status);
	else if (view->is_over)
		add_fact(facts, 0, STYLE_WARNING, "detached");
	else if (processes < 2 || view->model.latest.thread_count > processes)
		add_fact(facts, 6, STYLE_PLAIN, "%s",
		         counted(view->model.latest.thread_count, "thread").text);
	add_fact(facts, 4, STYLE_PLAIN, "%s", clock_text(run->duration_ns).text);
	if (view->frozen)
		add_fact(facts, 0, STYLE_WARNING, "FROZEN");
}

static void add_figure_facts(const struct view *view, fact_vec *facts)
{
	const struct report *report = &view->model.latest.report;
	uint64_t lost = report_lost(report);
	size_t first = facts->count;

	if (view->window == WINDOW_RECENT)
		add_fact(facts, 3, STYLE_PLAIN, "last %us", model_recent_seconds(&view->model));
	else if (view->model.zeroed_ns)
		add_fact(facts, 3, STYLE_PLAIN, "since %s", clock_text(view->model.zeroed_ns).text);
	else
		add_fact(facts, 3, STYLE_PLAIN, "whole run");
	if (!view->is_saved || report->overhead_percent > 0)
		add_fact(facts, 0,
		         report->overhead_percent > HIGH_OVERHEAD_PERCENT ? STYLE_WARNING
		                                                          : STYLE_PLAIN,
		         "overhead %s", estimate_text(report->overhead_percent).text);
	if (report->overhead_most_percent - report->overhead_least_percent >= WIDE_RANGE_PERCENT)
		add_fact(facts, 5, STYLE_PLAIN, "(%.0f%% to %.0f%%)",
		         MIN_OF(report->overhead_least_percent, 1e9),
		         MIN_OF(report->overhead_most_percent, 1e9));
	add_fact(facts, lost ? 1 : 5, lost ? STYLE_WARNING : STYLE_PLAIN, "lost %s",
	         text_count(lost).text);
	for (size_t i = first; i < facts->count; i++)
		facts->items[i].at_right = true;
}

static int facts_width(const fact_vec *facts, size_t from)
{
	int width = -HEADER_GAP;

	for (size_t i = from; i < facts->count; i++)
		width += pen_measure(facts->items[i].text) + HEADER_GAP;
	return width;
}

/* Draws as many as fit, and frees them. */
static void draw_facts(fact_vec facts, struct canvas *canvas)
{
	struct pen pen = {.canvas = canvas};

	while (facts.count > 1 && facts_width(&facts, 0) > canvas->width) {
		struct fact *last = facts.items;

		vec_foreach (fact, &facts)
			if (fact->rank > last->rank)
				last = fact;
		memmove(last, last + 1, (size_t)(vec_last(&facts) - last) * sizeof(*last));
		facts.count--;
	}
	for (size_t i = 0; i < facts.count; i++) {
		if (facts.items[i].at_right)
			pen.x = canvas->width - facts_width(&facts, i);
		pen_text(&pen, facts.items[i].style, facts.items[i].text);
		pen.x += HEADER_GAP;
	}
	vec_free(&facts);
}

static void draw_header(const struct view *view, struct canvas *canvas)
{
	fact_vec facts = {0};

	add_target_facts(view, &facts);
	add_figure_facts(view, &facts);
	draw_facts(facts, canvas);
}

/* ---- The vital signs ---- */

static struct text_number bytes_rate_text(double rate)
{
	struct text_number result = {"0"};

	if (rate >= 1)
		snprintf(result.text, sizeof(result.text), "%.20s/s",
		         text_bytes((uint64_t)MIN_OF(rate, 1e18)).text);
	return result;
}

static void draw_vitals(const struct view *view, struct canvas *canvas)
{
	const struct readings *readings = &view->overview.threads.process;
	double rates[READING_VALUES];
	fact_vec facts = {0};

	if (readings->recent.count < 2)
		return;
	for (size_t i = 0; i < READING_VALUES; i++)
		rates[i] = readings_rate(readings, view->window, i);

	double growth = rates[READING_RESIDENT_BYTES];
	bool changes = fabs(growth) >= GROWTH_BYTES_LEAST;

	add_fact(&facts, 0, STYLE_PLAIN, "cpu %.0f%%", 100 * rates[VITAL_CPU_NS] / NS_PER_S);
	add_fact(&facts, 2, rates[VITAL_QUEUED_NS] > NS_PER_S / 4.0 ? STYLE_WARNING : STYLE_PLAIN,
	         "waiting for cpu %.0f%%", 100 * rates[VITAL_QUEUED_NS] / NS_PER_S);
	add_fact(&facts, 1, STYLE_PLAIN, "rss %s%s%s%s",
	         text_bytes(vec_last(&readings->recent)->values[READING_RESIDENT_BYTES]).text,
	         changes ? " " : "",
	         !changes     ? ""
	         : growth > 0 ? glyphs()->ascending
	                      : glyphs()->descending,
	         changes ? bytes_rate_text(fabs(growth)).text : "");
	add_fact(&facts, rates[VITAL_READ_BYTES] ? 3 : 6, STYLE_PLAIN, "read %s",
	         bytes_rate_text(rates[VITAL_READ_BYTES]).text);
	add_fact(&facts, rates[VITAL_WRITTEN_BYTES] ? 3 : 6, STYLE_PLAIN, "write %s",
	         bytes_rate_text(rates[VITAL_WRITTEN_BYTES]).text);
	add_fact(&facts, 4, STYLE_PLAIN, "faults %s/s", text_count_short(rates[VITAL_FAULTS]).text);
	draw_facts(facts, canvas);
}

/* ---- Tabs ---- */

static void count_probes(const struct model *model, struct buffer *out)
{
	size_t paused = 0;

	map_foreach (entry, &model->functions)
		paused += ((const struct row *)entry->value)->paused;
	buffer_printf(out, "%s", counted(model->functions.count, "probe").text);
	if (paused)
		buffer_printf(out, ", %s paused", text_count(paused).text);
}

static void count_locks(const struct report *report, struct buffer *out)
{
	size_t contended = 0;

	vec_foreach (lock, &report_locks(report)->locks)
		contended += lock->contentions || lock->waiting_now;
	buffer_printf(out, "%s%s contended of %s seen", text_count(contended).text,
	              contended == report_locks(report)->locks.count &&
	                              report_locks(report)->locks_seen > contended
	                      ? "+"
	                      : "",
	              text_count(MAX_OF(report_locks(report)->locks_seen,
	                                report_locks(report)->locks.count))
	                      .text);
}

static void describe_heap(const struct report *report, struct buffer *out)
{
	if (report_heap(report)->sample_bytes)
		buffer_printf(out, "sampled each %s",
		              text_bytes(report_heap(report)->sample_bytes).text);
}

static void draw_zoom(const struct overview *overview, struct pen *pen)
{
	if (overview->tree.tid) {
		char *label = overview_thread_label(overview, overview->tree.tid);

		pen_printf(pen, STYLE_WARNING, " thread: %s", label);
		free(label);
	}
	if (overview->tree.focus) {
		pen_text(pen, STYLE_WARNING, " focus: ");
		pen_name(pen, STYLE_WARNING, overview->tree.focus, pen_room(pen));
	}
}

static void draw_tabs(struct view *view, struct canvas *canvas)
{
	static const char *const names[] = {"Overview", "Functions", "Locks",
	                                    "Heap",     "Threads",   "Output"};
	const char *filter = view_filter(view)->text;
	const struct tree *tree = &view->overview.tree;
	bool is_narrowed = *filter || (view->tab == TAB_OVERVIEW && (tree->focus || tree->tid));
	bool is_tight = canvas->width < TABS_SCREEN_WIDTH * (1 + is_narrowed);
	struct pen pen = {.canvas = canvas};
	struct buffer counts = {0};

	for (size_t tab = 0; tab < TAB_OUTPUT + (size_t)view->has_output; tab++) {
		if (tab == view->tab)
			pen_printf(&pen, STYLE_HEADING, "[%s]", names[tab]);
		else if (is_tight)
			pen_printf(&pen, STYLE_DIM, "%.*s", SHORT_TAB_WIDTH, names[tab]);
		else
			pen_printf(&pen, STYLE_DIM, " %s ", names[tab]);
		pen.x++;
	}
	if (view->tab == TAB_OVERVIEW)
		draw_zoom(&view->overview, &pen);
	if (view->tab != TAB_OUTPUT && *filter)
		pen_printf(&pen, STYLE_WARNING, " filter: %s", filter);
	if (view->tab == TAB_FUNCTIONS)
		count_probes(&view->model, &counts);
	else if (view->tab == TAB_LOCKS)
		count_locks(&view->model.latest.report, &counts);
	else if (view->tab == TAB_HEAP)
		describe_heap(&view->model.latest.report, &counts);
	else if (view->tab == TAB_OVERVIEW && tree->cursor)
		buffer_printf(
		        &counts, "%s",
		        counted(tree_node(tree, CALL_ROOT)->total[WEIGHT_ALL], "sample").text);
	widget_flush_right(&pen, STYLE_PLAIN, buffer_text(&counts));
	buffer_free(&counts);
}

static void draw_banner(const struct model *model, struct canvas *rest)
{
	const struct report *report = &model->latest.report;
	struct buffer text = {0};

	if (!report_locks(report)->deadlocks.count)
		return;
	buffer_printf(&text, "DEADLOCK");
	if (report_locks(report)->deadlocks.count > 1)
		buffer_printf(&text, " (1 of %zu)", report_locks(report)->deadlocks.count);
	buffer_printf(&text, ": ");
	draw_describe_deadlock(model, &report_locks(report)->deadlocks.items[0], &text);

	int lines = pen_count_lines(text.data, rest->width);
	struct canvas band = canvas_take_top(rest, MIN_OF(lines, 1 + rest->height / 12));

	pen_wrap(&(struct pen){.canvas = &band}, STYLE_ALERT, text.data, band.height);
	for (int y = 0; y < band.height; y++)
		canvas_paint(&band, y, STYLE_ALERT);
	buffer_free(&text);
}

/* ---- The last line ---- */

static const char *relabel(const void *context, enum action action)
{
	const struct view *view = context;
	const struct line *line = listing_selected(&view->functions);
	bool is_functions = view_mode(view) == MODE_FUNCTIONS;
	bool is_overview = view_mode(view) == MODE_OVERVIEW;
	static char add[32];

	switch (action) {
	case ACTION_BACK:
		if (is_functions && view->drills.count)
			return "Close callees";
		return (is_functions && view->is_from_overview) ||
		                       (is_overview && view->overview.zooms.count)
		               ? "Back"
		               : NULL;
	case ACTION_SOURCE:
		return view->overview.source_name ? "" : NULL;
	case ACTION_FLAME:
		return view->overview.is_flame ? "Tree" : NULL;
	case ACTION_ONE_THREAD:
		return view->overview.tree.tid ? "All threads" : NULL;
	case ACTION_SAVE:
	case ACTION_WINDOW:
	case ACTION_ZERO:
		return view->is_saved ? "" : NULL;
	case ACTION_PAUSE:
		return view->is_over ? "" : line && line->function->paused ? "Resume" : NULL;
	case ACTION_FREEZE:
		return view->is_over ? "" : view->frozen ? "Thaw" : NULL;
	case ACTION_ADD:
	case ACTION_REMOVE:
	case ACTION_CALLEES:
		return view->is_over ? "" : NULL;
	case ACTION_ENTER:
		if (is_overview && view->is_over)
			return "Open";
		if (!view->shows_picker || !view->picker.marks.count)
			return NULL;
		snprintf(add, sizeof(add), "Add %zu", view->picker.marks.count);
		return add;
	default:
		return NULL;
	}
}

static void draw_last_line(struct view *view, struct canvas *canvas)
{
	struct pen pen = {.canvas = canvas};
	enum mode mode = view_mode(view);

	if (mode == MODE_PROMPT) {
		if (view->prompt == PROMPT_FILTER)
			widget_input(&pen, "Filter", view_filter(view), 0);
		else
			widget_input(&pen, "Search", &view->search, 0);
		if (view->prompt == PROMPT_SEARCH && view->search_fails)
			pen_text(&pen, STYLE_WARNING, " no match");
		pen.x = MAX_OF(pen.x + 2, canvas->width - PROMPT_KEYS_WIDTH);
	} else if (mode == MODE_PICKER && canvas->width >= HINT_SCREEN_WIDTH) {
		pen_text(&pen, STYLE_PLAIN, "Type a name or glob  ");
	}
	widget_key_bar(&pen, &(struct key_bar){mode, relabel, view});
}

/* ---- The whole ---- */

bool draw_has_pane(const struct view *view, int height)
{
	return view->pane == PANE_SHOWN ||
	       (view->pane == PANE_IF_ROOM && height >= PANE_SCREEN_HEIGHT);
}

/* The pane takes what the table does not need, within bounds. */
static int pane_height(const struct listing *listing, int room)
{
	int spare = room - 2 - (int)MIN_OF(listing->lines.count, (size_t)room);
	int least = MIN_OF(MAX_OF(PANE_HEIGHT_LEAST, room / 3), room - 2);

	return MIN_OF(MAX_OF(spare, least), PANE_HEIGHT_MOST);
}

static void draw_table_and_pane(struct view *view, struct canvas *body, int screen_height)
{
	const struct listing *listing = view_listing(view);
	const struct line *line = listing_selected(listing);

	view->heat_seconds = 0;
	if (line && draw_has_pane(view, screen_height)) {
		struct canvas pane = canvas_take_bottom(body, pane_height(listing, body->height));

		if (view->tab == TAB_LOCKS)
			draw_lock_detail(line->row, &pane);
		else
			draw_function_detail(view, line, &pane);
	}
	draw_table(view, body);
}

void draw_view(struct view *view, struct canvas *canvas)
{
	if (widget_too_small(canvas, view->is_over ? "q quits" : "still tracing; q quits"))
		return;

	struct canvas body = *canvas;
	struct canvas header = canvas_take_top(&body, 1), last_line = canvas_take_bottom(&body, 1);
	enum mode mode = view_mode(view);
	bool is_tab =
	        !(mode & (MODE_HELP | MODE_PICKER | MODE_CALLERS | MODE_SOURCE | MODE_STACKS));

	draw_header(view, &header);
	if (is_tab && view_shows_samples(view) && !view->is_saved &&
	    canvas->height >= VITALS_SCREEN_HEIGHT) {
		struct canvas vitals = canvas_take_top(&body, 1);

		draw_vitals(view, &vitals);
	}
	if (is_tab) {
		struct canvas tabs = canvas_take_top(&body, 1);

		draw_tabs(view, &tabs);
	}
	draw_banner(&view->model, &body);
	draw_last_line(view, &last_line);
	if (view->notice.text)
		widget_remark(&body, view->notice.style, view->notice.text);
	if (mode == MODE_HELP)
		draw_help(view, &body);
	else if (mode == MODE_PICKER)
		draw_picker(&view->picker, &body);
	else if (mode == MODE_CALLERS)
		draw_callers(view, &body);
	else if (mode == MODE_SOURCE)
		draw_source(view, &body);
	else if (mode == MODE_STACKS)
		(view->focus_site ? draw_heap_site : draw_lock_stacks)(view, &body);
	else if (mode == MODE_OUTPUT)
		draw_output(view, &body);
	else if (view->tab == TAB_OVERVIEW)
		draw_overview(view, &body);
	else if (view->tab == TAB_HEAP)
		draw_heap(view, &body, draw_has_pane(view, canvas->height));
	else if (view->tab == TAB_THREADS)
		draw_threads(view, &body, draw_has_pane(view, canvas->height));
	else
		draw_table_and_pane(view, &body, canvas->height);
}

void draw_plain(struct view *view, int width, struct canvas *canvas)
{
	canvas_reset(canvas, width, 3 + (int)view->functions.lines.count);

	struct canvas body = *canvas, header = canvas_take_top(&body, 1);

	draw_header(view, &header);
	draw_table(view, &body);
}
