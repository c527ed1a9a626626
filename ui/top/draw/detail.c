/* The detail pane of a function: a histogram and a heat map that share their rows. */
#include <stdio.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kinds/time.h"
#include "report/text/page.h"
#include "ui/top/draw/draw.h"
#include "ui/top/terminal/glyphs.h"
#include "ui/top/terminal/widgets.h"

enum {
	LABEL_WIDTH = 6,
	COUNT_WIDTH = 10,
	BAR_WIDTH = 18,
	HISTOGRAM_WIDTH = LABEL_WIDTH + 1 + BAR_WIDTH + COUNT_WIDTH,
	HEAT_SCREEN_WIDTH = 60, /* a narrower screen has no heat map */
};

/* Each row of the chart takes `step` octaves, from `lowest` up. */
struct chart {
	const struct series *series;
	uint64_t counts[OCTAVE_COUNT]; /* of the histogram, by row */
	unsigned lowest, step, rows;
	uint32_t seconds, now; /* the heat map's width, and its last column */
};

static bool is_on_map(const struct chart *chart, const struct heat_cell *cell)
{
	return chart->now - cell->second < chart->seconds;
}

static unsigned row_of(const struct chart *chart, unsigned octave)
{
	return (octave - chart->lowest) / chart->step;
}

static void fit_rows(struct chart *chart, const uint64_t *octaves, unsigned most_rows)
{
	unsigned low = OCTAVE_COUNT, high = 0;

	for (unsigned octave = 0; octave < OCTAVE_COUNT; octave++) {
		low = octaves[octave] ? MIN_OF(low, octave) : low;
		high = octaves[octave] ? octave : high;
	}
	vec_foreach (cell, &chart->series->heat) {
		if (is_on_map(chart, cell)) {
			low = MIN_OF(low, cell->octave);
			high = MAX_OF(high, cell->octave);
		}
	}
	if (low > high || !most_rows)
		return;
	/* Rows start at multiples of the step, so that their labels stay the same between updates.
	 */
	for (chart->step = 1; high / chart->step - low / chart->step >= most_rows;)
		chart->step++;
	chart->lowest = ALIGN_DOWN(low, chart->step);
	chart->rows = row_of(chart, high) + 1;
}

static void count_rows(struct chart *chart, const struct view *view, const uint64_t *octaves)
{
	if (view->has_picked_second) {
		vec_foreach (cell, &chart->series->heat)
			if (cell->second == view->picked_second && is_on_map(chart, cell))
				chart->counts[row_of(chart, cell->octave)] += cell->count;
		return;
	}
	for (unsigned octave = 0; octave < OCTAVE_COUNT; octave++)
		if (octaves[octave])
			chart->counts[row_of(chart, octave)] += octaves[octave];
}

static void draw_histogram(const struct chart *chart, struct pen pen, int bar_width)
{
	uint64_t most = 0;

	for (unsigned row = 0; row < chart->rows; row++)
		most = MAX_OF(most, chart->counts[row]);
	for (unsigned row = chart->rows; row--; pen_newline(&pen)) {
		uint64_t count = chart->counts[row];
		struct text_number number = text_count(count);

		if (pen_measure(number.text) >= COUNT_WIDTH)
			number = text_count_short((double)count);
		pen_right(&pen, STYLE_PLAIN,
		          text_duration_short(octave_lo_ns(chart->lowest + row * chart->step)).text,
		          LABEL_WIDTH);
		pen.x++;
		chart_bar(&pen, count, most, bar_width);
		if (count)
			pen_right(&pen, STYLE_PLAIN, number.text, COUNT_WIDTH);
	}
}

static void draw_heat(const struct chart *chart, struct pen pen)
{
	uint64_t *cells = mem_array((size_t)chart->rows * chart->seconds, sizeof(*cells)), most = 0;
	int left = pen.x;

	vec_foreach (cell, &chart->series->heat) {
		if (!is_on_map(chart, cell))
			continue;

		uint64_t *count = &cells[row_of(chart, cell->octave) * chart->seconds +
		                         (chart->now - cell->second)];

		*count = count_add(*count, cell->count);
		most = MAX_OF(most, *count);
	}
	for (unsigned row = chart->rows; row--; pen.y++, pen.x = left) {
		pen_glyph(&pen, STYLE_DIM, glyphs()->edge, 1);
		for (uint32_t age = chart->seconds; age--;)
			chart_heat(&pen, cells[row * chart->seconds + age], most);
		pen_glyph(&pen, STYLE_DIM, glyphs()->edge, 1);
	}
	free(cells);
}

static void draw_time_axis(const struct chart *chart, const struct view *view, struct pen pen)
{
	int last = pen.x + (int)chart->seconds;
	uint32_t age = chart->now - view->picked_second;
	double step_s = (double)view->heat_step_ns / NS_PER_S;
	char label[32];

	if (!view->has_picked_second) {
		pen_printf(&pen, STYLE_DIM, "-%.0fs", chart->seconds * step_s);
		pen_right(&pen, STYLE_DIM, view->is_over ? "end" : "now", last + 1 - pen.x);
		return;
	}
	snprintf(label, sizeof(label), age ? "%.0fs ago" : "now", age * step_s);
	pen.x = last - (int)age - pen_measure(label) - 1;
	pen_printf(&pen, STYLE_BOLD, "%s ", label);
	pen_glyph(&pen, STYLE_BOLD, glyphs()->pointer, 1);
}

void draw_describe_flight(const struct watch_flight *flight, struct buffer *out)
{
	buffer_printf(out, "%s in flight", text_count(flight->count).text);
	if (flight->oldest_ns) /* 0 if the call began while the daemon was listing it */
		buffer_printf(out, "%s for %s%s", flight->count > 1 ? ", one" : "",
		              flight->is_older ? "over " : "",
		              text_duration_short(flight->oldest_ns).text);
}

static void draw_title(const struct view *view, const struct line *line, struct pen *pen)
{
	const struct row *function = line->function, *row = line->row;
	const char *place = function->location ? function->location : function->object;
	struct buffer facts = {0};

	if (line->kind == LINE_THREAD)
		buffer_printf(&facts, "in %s  ", row->name);
	else if (place && pen->canvas->width >= HEAT_SCREEN_WIDTH)
		buffer_printf(&facts, "%s  ", place);
	buffer_printf(&facts, "%s", counted(row_figures(row, view->window)->calls, "call").text);
	if (row->flight.count) {
		buffer_printf(&facts, ", ");
		draw_describe_flight(&row->flight, &facts);
	}
	widget_title(pen, function->name, facts.data);
	buffer_free(&facts);
}

static void draw_caveats(const struct line *line, enum window window, struct pen *pen)
{
	const struct figures *figures = row_figures(line->row, window);
	uint64_t ns = figures_outer_ns(figures), error_ns = figures_error_ns(figures);
	const struct row *function = line->function;
	struct buffer text = {0};

	if (line->kind == LINE_CALLEE && line->share.known && !share_is_exact(line->share))
		buffer_printf(&text, "callees may have other callers, so the share is %s to %s; ",
		              text_percent(line->share.least).text,
		              text_percent(line->share.most).text);
	if (function->reason && function->engine != REPORT_ENGINE_NONE)
		buffer_printf(&text, "timed with traps, which are slow: %s; ", function->reason);
	if (error_ns)
		buffer_printf(&text,
		              "with probes and stops inside, the calls took %s to %s in all; ",
		              text_duration_short(count_subtract(ns, error_ns)).text,
		              text_duration_short(count_add(ns, error_ns)).text);
	if (function->note)
		buffer_printf(&text, "%s; ", function->note);
	if (text.size) {
		text.data[text.size - 2] = '\0';
		pen->x = 1;
		pen_sentence(pen, STYLE_DIM, text.data);
		pen_newline(pen);
	}
	buffer_free(&text);
}

void draw_function_detail(struct view *view, const struct line *line, struct canvas *canvas)
{
	struct chart chart = {.series = &line->row->series, .now = view->model.second};
	struct pen pen = {.canvas = canvas};
	uint64_t octaves[OCTAVE_COUNT];

	if (canvas->width >= HEAT_SCREEN_WIDTH)
		chart.seconds = MIN_OF(canvas->width - HISTOGRAM_WIDTH - 3, HEAT_SECONDS);
	view->heat_seconds = chart.seconds;
	view->has_picked_second &= chart.now - view->picked_second < chart.seconds;
	draw_title(view, line, &pen);
	if (canvas->height > 4)
		draw_caveats(line, view->window, &pen);
	histogram_octaves(&row_figures(line->row, view->window)->histogram, octaves);
	fit_rows(&chart, octaves, (unsigned)MAX_OF(canvas->height - pen.y - !!chart.seconds, 0));
	if (!chart.rows) {
		pen_text(&pen, STYLE_DIM, " No call has returned in this time.");
		return;
	}
	count_rows(&chart, view, octaves);
	draw_histogram(&chart, pen,
	               chart.seconds ? BAR_WIDTH : canvas->width - (HISTOGRAM_WIDTH - BAR_WIDTH));
	if (!chart.seconds)
		return;
	pen.x = HISTOGRAM_WIDTH + 1;
	draw_heat(&chart, pen);
	pen.y += (int)chart.rows;
	draw_time_axis(&chart, view, pen);
}
