/* The function picker. */
#include <stdio.h>

#include "base/macros.h"
#include "base/text.h"
#include "ui/top/draw/draw.h"
#include "ui/top/terminal/widgets.h"

enum {
	NAME_LEFT = 5,
	NAME_WIDTH_MOST = 60,
	OBJECT_WIDTH = 18,
	PERCENT_WIDTH = 9,
	OBJECT_SCREEN_WIDTH = 56, /* a narrower screen has no column for objects */
	NOTE_SCREEN_WIDTH = 76,
	ADVICE_HEIGHT_LEAST = 10,
};

/* The name, the object, the share of the stacks and the note. */
static void draw_columns(struct pen *pen, enum style style, const char *const texts[4])
{
	int width = pen->canvas->width, room = width - NAME_LEFT - PERCENT_WIDTH;
	int object = width >= OBJECT_SCREEN_WIDTH ? OBJECT_WIDTH : 0;
	int name = width >= NOTE_SCREEN_WIDTH ? MIN_OF((room - object) * 11 / 20, NAME_WIDTH_MOST)
	                                      : room - object;

	pen->x = NAME_LEFT;
	pen_name(pen, style, texts[0], name - 1);
	pen->x = NAME_LEFT + name;
	pen_name(pen, style, texts[1], object);
	pen->x = NAME_LEFT + name + object;
	pen_right(pen, style, texts[2], PERCENT_WIDTH);
	pen->x += 2;
	if (pen_room(pen))
		pen_sentence(pen, style == STYLE_PLAIN ? STYLE_DIM : style, texts[3]);
}

static void draw_function(const struct picker *picker, const struct offered_function *function,
                          struct pen *pen)
{
	bool marked = picker_is_marked(picker, function);
	const char *box = function->traced ? "[=]" : marked ? "[x]" : "[ ]";

	pen_text(pen, marked ? STYLE_HEADING : STYLE_DIM, box);
	draw_columns(pen, picker_can_add(function) ? STYLE_PLAIN : STYLE_DIM,
	             (const char *[]){function->name, function->object,
	                              function->on_stack_percent > 0
	                                      ? text_percent(function->on_stack_percent).text
	                                      : "",
	                              function->traced ? "already traced" : function->note});
}

static void draw_shortcut(const struct picker *picker, struct pen *pen)
{
	const struct watch_offer *offer = &picker->offer;

	pen->x = NAME_LEFT;
	if (picker_shortcut(picker) == SHORTCUT_GLOB) {
		pen_printf(pen, STYLE_BOLD, "Trace all %s that match",
		           text_count(offer->matched).text);
		return;
	}
	pen_text(pen, STYLE_BOLD,
	         offer->sampled && offer->idle && offer->busiest
	                 ? "Trace the calls that it is blocked in"
	                 : "Trace the busiest functions");
	if (!offer->sampled)
		pen_text(pen, STYLE_DIM, "  (sampling stacks)");
	else if (!offer->busiest)
		pen_text(pen, STYLE_DIM, "  (none was seen)");
	else if (offer->idle)
		pen_text(pen, STYLE_DIM, "  (it is idle)");
}

void draw_picker(struct picker *picker, struct canvas *canvas)
{
	const struct watch_offer *offer = &picker->offer;
	struct canvas list = *canvas;
	struct pen pen = {.canvas = &list};
	size_t count = picker_line_count(picker);
	char counts[80];

	if (offer->advice && list.height >= ADVICE_HEIGHT_LEAST)
		widget_remark(&list, STYLE_DIM, offer->advice);
	snprintf(counts, sizeof(counts), "%s of %s", text_count(offer->matched).text,
	         text_count(offer->total).text);
	widget_input(&pen, "Add functions", &picker->input, 0);
	widget_flush_right(&pen, STYLE_PLAIN, counts);
	pen_newline(&pen);
	draw_columns(&pen, STYLE_HEADING,
	             (const char *[]){"FUNCTION", "MODULE", "ON STACK", "NOTE"});

	picker->page = (size_t)MAX_OF(list.height - 2, 0);
	picker->cursor = keys_move(ACTION_NONE, picker->cursor, count, 0);
	picker->scroll = scroll_to_show(picker->scroll, picker->cursor, count, picker->page);
	for (size_t i = picker->scroll; i < MIN_OF(count, picker->scroll + picker->page); i++) {
		const struct offered_function *function = picker_function(picker, i);

		pen = (struct pen){&list, 1, pen.y + 1};
		if (function)
			draw_function(picker, function, &pen);
		else
			draw_shortcut(picker, &pen);
		if (i == picker->cursor)
			widget_cursor(&list, pen.y);
	}
	if (!count)
		pen_text(&(struct pen){&list, NAME_LEFT, 2}, STYLE_PLAIN,
		         "No function matches. Enter says why.");
}
