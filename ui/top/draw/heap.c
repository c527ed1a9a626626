/* The Heap tab: memory over time, and the sites that hold it. */
#include <math.h>
#include <stdio.h>

#include "base/macros.h"
#include "base/mem.h"
#include "report/text/page.h"
#include "ui/top/draw/draw.h"
#include "ui/top/terminal/glyphs.h"
#include "ui/top/terminal/widgets.h"

enum {
	CHART_HEIGHT_MOST = 8,
	CHART_PARTS = 3, /* the charts get this part of the height */
	SIDE_BY_SIDE_WIDTH = 70,
	STEPS = 8, /* of a cell's height */
	STACK_INDENT = 3,
};

/* ---- The charts ---- */

struct chart {
	const heap_points *points;
	size_t count; /* those of the first run, if the report is a merge */
	bool is_resident;
};

static uint64_t bytes_at(const struct chart *chart, size_t index)
{
	const struct report_heap_point *point = &chart->points->items[index];

	return chart->is_resident ? point->resident_growth_bytes : point->live_bytes;
}

/* The most that there was between two times, so that a brief peak leaves its mark. */
static uint64_t most_between(const struct chart *chart, double from_ns, double to_ns)
{
	uint64_t most = 0;

	for (size_t i = 0; i < chart->count && (double)chart->points->items[i].at_ns <= to_ns; i++)
		most = (double)chart->points->items[i].at_ns <= from_ns
		               ? bytes_at(chart, i)
		               : MAX_OF(most, bytes_at(chart, i));
	return most;
}

static void draw_chart(const struct chart *chart, struct pen pen, int width)
{
	uint64_t end_ns = chart->points->items[chart->count - 1].at_ns;
	uint64_t most = most_between(chart, -1, INFINITY);
	int left = pen.x, bottom = pen.canvas->height - 2;
	double column_ns = (double)end_ns / width;
	char *peak = mem_printf("peak %s", text_bytes(most).text);

	pen_text(&pen, STYLE_HEADING, chart->is_resident ? "RESIDENT GROWTH" : "LIVE");
	pen_printf(&pen, STYLE_BOLD, " %s", text_bytes(bytes_at(chart, chart->count - 1)).text);
	if (pen_measure(peak) < left + width - pen.x)
		pen_right(&pen, STYLE_DIM, peak, left + width - pen.x);
	free(peak);
	for (int x = 0; x < width && most; x++) {
		double to_ns = x + 1 == width ? INFINITY : (x + 1) * column_ns;
		int steps = (int)ceil((double)most_between(chart, x * column_ns, to_ns) /
		                      (double)most * bottom * STEPS);

		for (int y = bottom; steps > 0; y--, steps -= STEPS)
			pen_glyph(&(struct pen){pen.canvas, left + x, y}, STYLE_ACCENT,
			          glyphs()->spark[MIN_OF(steps, STEPS) - 1], 1);
	}
	pen = (struct pen){pen.canvas, left, bottom + 1};
	pen_text(&pen, STYLE_DIM, "0s");
	pen_right(&pen, STYLE_DIM, text_duration_short(end_ns).text, left + width - pen.x);
}

/* The kernel has no resident set. */
static void draw_charts(const struct report_heap *heap, struct canvas *canvas)
{
	const heap_points *points = &heap->growth;
	struct chart chart = {points, 1, false};
	bool has_both = heap->resident_bytes && canvas->width >= SIDE_BY_SIDE_WIDTH;
	int width = has_both ? canvas->width / 2 - 2 : canvas->width - 2;

	while (chart.count < points->count &&
	       points->items[chart.count].at_ns >= points->items[chart.count - 1].at_ns)
		chart.count++;
	draw_chart(&chart, (struct pen){canvas, 1, 0}, width);
	chart.is_resident = true;
	if (has_both)
		draw_chart(&chart, (struct pen){canvas, width + 3, 0}, width);
}

/* ---- The sites ---- */

static struct text_number bytes_text(double bytes)
{
	return text_bytes((uint64_t)MIN_OF(bytes, 1e19));
}

static struct text_number change_text(double bytes)
{
	struct text_number out = {"0"};

	if (fabs(bytes) >= 1)
		snprintf(out.text, sizeof(out.text), "%c%.20s", bytes < 0 ? '-' : '+',
		         bytes_text(fabs(bytes)).text);
	return out;
}

static struct text_number blocks_text(double count)
{
	return count < 1000 ? text_count((uint64_t)count) : text_count_short(count);
}

static void draw_place(const struct sheet_row *row, struct pen *pen)
{
	const struct report_heap_site *site = row->subject;
	report_stack frames = stack_without_start(&site->stack, 0);
	size_t owner = heap_site_owner(site);

	if (owner >= frames.count)
		return;

	char *place = report_frame_location(&site->stack.items[owner]);

	pen_sentence(pen, STYLE_ACCENT, place);
	if (owner + 1 < frames.count && pen_room(pen) > 2 * STACK_INDENT) {
		pen_text(pen, STYLE_DIM, *place ? " < " : "< ");
		widget_path(pen, &frames, owner + 1, pen_room(pen));
	}
	free(place);
}

static const char *why_no_sites(const struct view *view, const struct report_heap *heap)
{
	if (!heap->growth.count && view->is_saved)
		return "This report has no heap. 'sonde heap' traces it.";
	if (!heap->growth.count)
		return "The heap is not being traced.";
	return view->is_over ? "No allocation was recorded."
	                     : "No allocation has been sampled yet.";
}

void draw_heap(struct view *view, struct canvas *canvas, bool has_pane)
{
	const struct report *report = &view->model.latest.report;
	const struct report_heap *heap = report_heap(report);
	const struct sheet_form form = {.name_title = "ALLOCATED IN",
	                                .columns = {[SITE_LIVE] = {"LIVE", 8, bytes_text},
	                                            [SITE_GROWTH] = {"GROWTH/s", 9, change_text},
	                                            [SITE_BLOCKS] = {"BLOCKS", 5, blocks_text},
	                                            [SITE_ALLOCATED] = {"IN ALL", 8, bytes_text}},
	                                .remark_title = "WHERE",
	                                .draw_remark = draw_place,
	                                .why_empty = why_no_sites(view, heap)};
	struct canvas rest = *canvas;

	if (has_pane && heap->growth.count) {
		struct canvas charts = canvas_take_top(
		        &rest, MAX_OF(MIN_OF(rest.height / CHART_PARTS, CHART_HEIGHT_MOST), 3));

		draw_charts(heap, &charts);
	}
	draw_sheet(&view->heap.sheet, &form, &rest);
}

void draw_heap_site(struct view *view, struct canvas *canvas)
{
	const struct report_heap_site *site = heap_rows_find(&view->heap, view->focus_site);
	const struct report_heap_usage *usage = &site->usage;
	struct canvas page = *canvas, title = canvas_take_top(&page, 1);
	struct pen pen = {&page, STACK_INDENT, -(int)view->stacks.top};
	char *facts = mem_printf("%s live in %s; %s in all", text_bytes(usage->live_bytes).text,
	                         counted(usage->live_allocations, "block").text,
	                         text_bytes(usage->bytes).text);

	widget_title(&(struct pen){.canvas = &title}, heap_site_name(site), facts);
	widget_stack(&pen, &site->stack, (int)site->stack.count, pen_room(&pen));
	view->stacks.lines = site->stack.count;
	view->stacks.page = (size_t)page.height;
	free(facts);
}
