#include "ui/top/draw/why.h"

#include "base/text.h"
#include "report/kinds/time_why.h"
#include "ui/top/terminal/widgets.h"

enum {
	SHARE_WIDTH = 5,
	DURATION_WIDTH = 8,
	PATH_WIDTH_LEAST = 20,
};

void draw_why_sentence(struct pen *pen, const struct report_why *why, int lines)
{
	int left = pen->x;

	if (!report_why_total_ns(why) || lines < 1)
		return;
	char *sentence = report_why_sentence(why);

	pen_wrap(pen, STYLE_BOLD, sentence, lines);
	pen->x = left;
	free(sentence);
}

static void draw_line(struct pen pen, const struct why_line *line, uint64_t total_ns)
{
	pen_right(&pen, STYLE_ACCENT, text_percent(100 * (double)line->ns / (double)total_ns).text,
	          SHARE_WIDTH);
	pen_right(&pen, STYLE_PLAIN, text_duration(line->ns).text, DURATION_WIDTH);
	pen.x += 2;
	pen_sentence(&pen, STYLE_PLAIN, line->text);
	pen.x += 3;
	if (line->stack && pen_room(&pen) >= PATH_WIDTH_LEAST)
		widget_path(&pen, line->stack, 0, pen_room(&pen));
}

void draw_why(struct pen *pen, const struct report_why *why, int lines)
{
	if (!report_why_total_ns(why) || lines < 1)
		return;
	why_lines parts = report_why_lines(why, NULL);
	char *split = report_why_split(why);
	struct pen heading = *pen;

	pen_text(&heading, STYLE_HEADING, "WHY");
	heading.x += 2;
	pen_sentence(&heading, STYLE_DIM, split);
	pen->y++;
	for (size_t i = 0; i < parts.count && (int)i < lines - 1; i++, pen->y++)
		draw_line(*pen, &parts.items[i], report_why_total_ns(why));
	free(split);
	why_lines_free(&parts);
}
