/* The table of the Functions or the Locks tab. */
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "base/text.h"
#include "report/kinds/time.h"
#include "ui/top/draw/draw.h"
#include "ui/top/terminal/glyphs.h"
#include "ui/top/terminal/widgets.h"

enum {
	INDENT = 2,
	SHARE_WIDTH = 6, /* with the space after it */
	NAME_WIDTH_FAIR = 17,
	NAME_SHOWN_LEAST = 8,
};

static int prefix_width(const struct line *line)
{
	bool has_share = line->kind == LINE_CALLEE || line->kind == LINE_SELF;

	return (int)line->depth * INDENT + (has_share ? SHARE_WIDTH : 0);
}

static struct columns choose_columns(const struct view *view, const struct listing *listing,
                                     int width)
{
	int wants = NAME_COLUMN_LEAST, needs = NAME_COLUMN_LEAST;

	vec_foreach (line, &listing->lines) {
		int name = line->kind == LINE_SELF
		                   ? 0
		                   : line->row->name_width + line->row->is_approximate;

		wants = MAX_OF(wants, prefix_width(line) + name);
		needs = MAX_OF(needs, prefix_width(line) + MIN_OF(name, NAME_WIDTH_FAIR));
	}
	return view->tab == TAB_LOCKS ? columns_of_locks(width, view->window, wants)
	                              : columns_of_functions(width, view->window, wants, needs);
}

static void draw_headings(const struct view *view, const struct listing *listing, struct pen *pen)
{
	const struct columns *columns = &listing->columns;
	bool rises = listing->inverted != (listing->sort == COLUMN_NAME);
	const char *mark = rises ? glyphs()->ascending : glyphs()->descending;
	char title[32];

	pen->x = 1;
	pen_printf(pen, STYLE_HEADING, "%s%s", listing->sort == COLUMN_NAME ? mark : "",
	           view->tab == TAB_LOCKS ? "LOCK" : "FUNCTION");
	pen->x = 1 + columns->name_width;
	for (size_t i = 0; i < columns->count; i++) {
		enum column column = columns->shown[i];

		snprintf(title, sizeof(title), "%s%s", listing->sort == column ? mark : "",
		         column_title(column, view->window));
		pen_right(pen, STYLE_HEADING, title, column_width(column, view->window));
	}
	pen->x += SPARK_GAP;
	if (columns->spark_width)
		chart_spark_axis(pen, STYLE_HEADING, columns->spark_width);
}

/* A lock's variable tells more than the type that follows it. */
static void draw_lock_name(struct pen *pen, const char *name, int columns)
{
	const char *type = strstr(name, " (");
	bool drops_type = type && !starts_with(name, "0x") && pen_measure(name) > columns;
	char *shown = mem_strndup(name, drops_type ? (size_t)(type - name) : strlen(name));

	pen_name(pen, STYLE_PLAIN, shown, columns);
	free(shown);
}

/* In a narrow column, the outer levels of the tree are left out to make room for the name. */
static void draw_name(struct pen *pen, const struct line *line, int width)
{
	int end = pen->x + width;
	int excess = MAX_OF(prefix_width(line) + NAME_SHOWN_LEAST - width, 0);

	for (unsigned level = (unsigned)(excess + 1) / INDENT; level < line->depth; level++) {
		bool continues = line->continues >> level & 1, is_own = level + 1 == line->depth;
		const char *glyph = continues ? glyphs()->edge : " ";

		if (is_own)
			glyph = continues ? glyphs()->branch : glyphs()->last_branch;
		pen_glyph(pen, STYLE_DIM, glyph, 1);
		pen->x += INDENT - 1;
	}
	if (line->kind == LINE_CALLEE || line->kind == LINE_SELF) {
		pen_right(pen, STYLE_ACCENT, share_text(line->share).text, SHARE_WIDTH - 1);
		pen->x++;
	}
	if (line->kind != LINE_SELF && line->row->is_approximate)
		pen_text(pen, STYLE_WARNING, "~");
	if (line->kind == LINE_SELF)
		pen_sentence(pen, STYLE_DIM, "its own code, and calls through pointers");
	else if (line->row->lock)
		draw_lock_name(pen, line->row->name, end - pen->x);
	else
		pen_name(pen, line->kind == LINE_THREAD ? STYLE_DIM : STYLE_PLAIN, line->row->name,
		         end - pen->x);
	pen->x = end;
}

/* Says why a function has no figures, if that is so. */
static bool draw_why_no_figures(const struct view *view, const struct row *row, struct pen pen)
{
	const struct figures *figures = row_figures(row, view->window);
	bool is_final = view->is_over && figures->calls;
	struct buffer text = {0};
	enum style style = STYLE_WARNING;

	if (row->paused && !is_final) {
		buffer_printf(&text, "paused");
		if (row->note && !row->paused_here)
			buffer_printf(&text, ": %s", row->note);
		if (!view->is_plain && !view->is_over)
			buffer_printf(&text, "; p resumes it");
	} else if (row->engine == REPORT_ENGINE_NONE && row->reason && !figures->calls) {
		buffer_printf(&text, "not probed: %s", row->reason);
	} else if (figures->calls || figures->returns) {
		return false;
	} else if (row->flight.count) {
		draw_describe_flight(&row->flight, &text);
	} else {
		style = STYLE_DIM;
		if (row->series.whole.calls)
			buffer_printf(&text, "no calls in the last %us",
			              model_recent_seconds(&view->model));
		else
			buffer_printf(&text, view->is_over ? "no calls" : "no calls yet");
	}
	pen.x += 2;
	pen_sentence(&pen, style, text.data);
	buffer_free(&text);
	return true;
}

static void draw_line(const struct view *view, const struct columns *columns,
                      const struct line *line, struct pen *pen)
{
	const struct row *row = line->row;

	pen->x = 1;
	draw_name(pen, line, columns->name_width);
	if (line->kind == LINE_SELF || (!row->lock && draw_why_no_figures(view, row, *pen)))
		return;
	for (size_t i = 0; i < columns->count; i++) {
		enum column column = columns->shown[i];
		int width = column_width(column, view->window);
		char *text = text_shorten(column_text(column, &view->model, row, view->window).text,
		                          (size_t)width - 1);

		pen_right(pen, STYLE_PLAIN, text, width);
		free(text);
	}
	pen->x += SPARK_GAP;
	if (columns->spark_width)
		chart_sparkline(pen, &row_figures(row, view->window)->histogram,
		                columns->spark_width);
}

static const char *why_empty(const struct view *view, const struct listing *listing)
{
	if (listing->filter.text[0])
		return "No row matches the filter. Esc clears it.";
	if (view->tab == TAB_LOCKS && !view->model.latest.has_locks)
		return "Locks are not being traced.";
	if (view->tab == TAB_LOCKS)
		return view->is_over
		               ? "No lock was seen."
		               : "No lock has been seen yet. Waits for a program's own kind of "
		                 "lock, such as a database's, are on the Overview (1).";
	if (view->model.latest.report.unmatched.count)
		return "No function that is loaded has matched yet.";
	if (view->is_over || view->is_plain)
		return "No function is traced.";
	return "No function is traced. Press a to add some.";
}

void draw_table(struct view *view, struct canvas *canvas)
{
	struct listing *listing = view_listing(view);
	struct pen pen = {.canvas = canvas};
	size_t count = listing->lines.count;

	listing->columns = choose_columns(view, listing, canvas->width);
	listing_fit(listing, (size_t)MAX_OF(canvas->height - 1, 0));
	draw_headings(view, listing, &pen);
	for (size_t i = listing->scroll; i < MIN_OF(count, listing->scroll + listing->page); i++) {
		pen_newline(&pen);
		draw_line(view, &listing->columns, &listing->lines.items[i], &pen);
		if (i == listing->cursor && !view->is_plain)
			widget_cursor(canvas, pen.y);
	}
	if (!count)
		pen_wrap(&(struct pen){canvas, 1, 1}, STYLE_PLAIN, why_empty(view, listing), 2);
}
