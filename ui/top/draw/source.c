/* The source of one function, with each line's share of the samples that the function is in. */
#include <inttypes.h>

#include "base/macros.h"
#include "base/mem.h"
#include "report/kinds/profile_lines.h"
#include "report/text/page.h"
#include "ui/top/draw/draw.h"
#include "ui/top/terminal/widgets.h"

enum {
	SHARE_WIDTH = 6,
	NUMBER_WIDTH = 7,
	HOT_PART = 10, /* a line with that part of the samples stands out */
	LINES_ABOVE_HOTTEST = 5,
};

struct source_page {
	struct pen pen;
	uint64_t samples, hottest;
	int hottest_y;
};

static void draw_line(struct source_page *page, uint64_t line, uint64_t count, const char *text)
{
	struct pen *pen = &page->pen;
	bool is_hot = count && count >= page->samples / HOT_PART;
	char *number = mem_printf("%" PRIu64, line);

	if (count > page->hottest) {
		page->hottest = count;
		page->hottest_y = pen->y;
	}
	pen_right(pen, is_hot ? STYLE_WARNING : STYLE_ACCENT,
	          count ? share_of(count, page->samples).text : "", SHARE_WIDTH);
	pen_right(pen, STYLE_DIM, number, NUMBER_WIDTH);
	pen->x += 2;
	pen_sentence(pen, is_hot ? STYLE_BOLD : STYLE_PLAIN, text);
	pen_newline(pen);
	free(number);
}

/* Draws the file of the first share, and returns the first share of the next file. */
static const struct line_share *draw_file(struct source_page *page,
                                          const struct report_source *source,
                                          const struct line_share *share,
                                          const struct line_share *end)
{
	const char *file = share->file;
	uint64_t last = 0;

	page->pen.x = 1;
	pen_name(&page->pen, STYLE_HEADING, file, pen_room(&page->pen));
	pen_newline(&page->pen);
	if (source && source->problem) {
		pen_printf(&page->pen, STYLE_WARNING, " The file %s.", source->problem);
		if (!source->lines.count && file[0] != '/')
			pen_text(&page->pen, STYLE_PLAIN, " Start sonde in the source's folder.");
		pen_newline(&page->pen);
	}
	for (size_t i = 0; source && i < source->lines.count; i++) {
		const struct report_source_line *line = &source->lines.items[i];
		bool has_share =
		        share < end && share->line == line->line && !strcmp(share->file, file);

		if (last && line->line != last + 1)
			pen_newline(&page->pen);
		draw_line(page, line->line, has_share ? share++->total : 0, line->text);
		last = line->line;
	}
	for (; share < end && !strcmp(share->file, file); share++)
		draw_line(page, share->line, share->total, "");
	return share;
}

static struct source_page draw_files(const struct report_profile *profile,
                                     const line_shares *shares, struct pen pen)
{
	struct source_page page = {.pen = pen};
	const struct line_share *end = shares->items + shares->count;

	vec_foreach (sample, &profile->own_lines)
		page.samples = count_add(page.samples, sample->count);
	for (const struct line_share *share = shares->items; share < end;)
		share = draw_file(&page, profile_find_source(profile, share->file), share, end);
	return page;
}

static const char *why_no_lines(const struct view *view, const struct report_profile *profile)
{
	const report_stack *first =
	        profile->own_lines.count ? &profile->own_lines.items->stack : NULL;

	if (first && first->count && first->items->runtime == RUNTIME_KERNEL)
		return "The kernel's functions are shown without their source.";
	if (first)
		return "This function has no lines. Build it with -g, or install its debug "
		       "package.";
	return view->is_over ? "No sample was taken in this function."
	                     : "Waiting for a sample in this function.";
}

void draw_source(struct view *view, struct canvas *canvas)
{
	const struct row *row = map_get(&view->model.functions, view->focus);
	const char *name = row ? row->name : view->overview.source_name;
	const struct report *samples =
	        row && view_focus(view) ? &view->model.latest.focus : &view->overview.source;
	const struct report_profile *profile = report_profile(samples);
	line_shares shares = shares_by_line(&profile->own_lines);
	struct canvas rest = *canvas, title = canvas_take_top(&rest, 1);
	struct scroller *scroller = &view->source;

	if (!shares.count) {
		widget_title(&(struct pen){.canvas = &title}, name, "source");
		pen_wrap(&(struct pen){&rest, 1, 0}, STYLE_PLAIN, why_no_lines(view, profile), 2);
		return;
	}
	/* A first pass, below the canvas, measures the page. */
	struct source_page page = draw_files(profile, &shares, (struct pen){&rest, 0, rest.height});
	char *facts = mem_printf("time by line, with callees, from %s",
	                         counted(page.samples, "stack sample").text);
	int hottest = page.hottest_y - rest.height;

	scroller->lines = (size_t)(page.pen.y - rest.height);
	scroller->page = (size_t)rest.height;
	if (!view->has_scrolled_source)
		scroller->top = hottest < rest.height
		                        ? 0
		                        : (size_t)MAX_OF(hottest - LINES_ABOVE_HOTTEST, 0);
	scroller->top = MIN_OF(scroller->top, count_subtract(scroller->lines, scroller->page));
	widget_title(&(struct pen){.canvas = &title}, name, facts);
	draw_files(profile, &shares, (struct pen){&rest, 0, -(int)scroller->top});
	free(facts);
	vec_free(&shares);
}
