#include "ui/top/terminal/widgets.h"

#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "base/text.h"
#include "ui/top/terminal/glyphs.h"
#include "ui/top/terminal/input.h"

enum {
	BAR_GAP = 2,
	BAR_ITEMS_MOST = 32,
	NAME_WIDTH_LEAST = 10,
	REMARK_LINES_MOST = 4,
};

bool widget_too_small(struct canvas *canvas, const char *meanwhile)
{
	struct pen pen = {.canvas = canvas};

	if (canvas->width >= SCREEN_WIDTH_LEAST && canvas->height >= SCREEN_HEIGHT_LEAST)
		return false;
	pen_wrap(&pen, STYLE_BOLD, "terminal too small", canvas->height);
	pen_wrap(&pen, STYLE_PLAIN, meanwhile, canvas->height);
	return true;
}

struct bar_item {
	char keys[2 * sizeof(struct key_name)];
	const char *word;
	int rank;
};

static size_t list_bar_items(const struct key_bar *bar, struct bar_item *items)
{
	size_t count, listed = 0;
	const struct binding *bindings = keys_bindings(&count);

	for (const struct binding *at = bindings; at < bindings + count; at++) {
		const char *word = bar->relabel ? bar->relabel(bar->context, at->action) : NULL;

		word = word ? word : at->bar;
		if (!(at->modes & bar->mode) || !word || !*word || listed == BAR_ITEMS_MOST)
			continue;
		items[listed] = (struct bar_item){.word = word, .rank = at->rank};
		snprintf(items[listed++].keys, sizeof(items->keys), "%s%s",
		         keys_name(at->keys[0]).text,
		         at->action == ACTION_SORT_LEFT ? keys_name(at[1].keys[0]).text : "");
	}
	return listed;
}

static int bar_width(const struct bar_item *items, size_t count)
{
	int width = -BAR_GAP;

	for (size_t i = 0; i < count; i++)
		width += pen_measure(items[i].keys) + 1 + pen_measure(items[i].word) + BAR_GAP;
	return width;
}

void widget_key_bar(struct pen *pen, const struct key_bar *bar)
{
	struct bar_item items[BAR_ITEMS_MOST];
	size_t count = list_bar_items(bar, items);

	while (count && bar_width(items, count) > pen_room(pen)) {
		size_t last = 0;

		for (size_t i = 1; i < count; i++)
			if (items[i].rank >= items[last].rank)
				last = i;
		memmove(items + last, items + last + 1, (--count - last) * sizeof(items[0]));
	}
	for (size_t i = 0; i < count; i++) {
		pen_text(pen, STYLE_HEADING, items[i].keys);
		pen_printf(pen, STYLE_PLAIN, " %s", items[i].word);
		pen->x += BAR_GAP;
	}
}

void widget_input(struct pen *pen, const char *label, const struct input *input, int spare)
{
	const char *text = input->text;

	pen_printf(pen, STYLE_BOLD, "%s: ", label);
	while (*text && pen_measure(text) >= pen_room(pen) - spare)
		text_step(&text);
	pen_text(pen, STYLE_PLAIN, text);
	pen_glyph(pen, STYLE_ACCENT, glyphs()->caret, 1);
}

void widget_flush_right(struct pen *pen, enum style style, const char *text)
{
	if (pen_measure(text) < pen_room(pen))
		pen_right(pen, style, text, pen_room(pen));
}

void widget_title(struct pen *pen, const char *name, const char *facts)
{
	int width = pen->canvas->width;

	pen_glyph(pen, STYLE_DIM, glyphs()->rule, 2);
	pen->x++;
	pen_name(pen, STYLE_BOLD, name, MAX_OF(width - pen_measure(facts) - 8, width / 3));
	if (*facts) {
		pen->x += 2;
		pen_sentence(pen, STYLE_PLAIN, facts);
	}
	pen->x++;
	pen_glyph(pen, STYLE_DIM, glyphs()->rule, pen_room(pen));
	pen_newline(pen);
}

void widget_path(struct pen *pen, const report_stack *stack, size_t first, int columns)
{
	int end = pen->x + MIN_OF(columns, pen_room(pen));

	for (size_t i = first; i < stack->count; i++) {
		const char *name = stack->items[i].name;
		int room = end - pen->x - (i > first ? 3 : 0);

		/* The first two frames matter most, so they are shortened rather than left out. */
		if (i > first &&
		    room < (i == first + 1 ? MIN_OF(NAME_WIDTH_LEAST, pen_measure(name))
		                           : MIN_OF(3 * NAME_WIDTH_LEAST, pen_measure(name))))
			return;
		if (i > first)
			pen_text(pen, STYLE_DIM, " < ");
		if (i + 1 < stack->count)
			room = MIN_OF(room, MAX_OF(2 * columns / 3, 3 * NAME_WIDTH_LEAST));
		pen_name(pen, STYLE_PLAIN, name, room);
	}
}

void widget_stack(struct pen *pen, const report_stack *stack, int lines, int columns)
{
	int left = pen->x;

	for (size_t i = 0; i < stack->count && lines > 0; i++, lines--, pen->y++, pen->x = left) {
		const struct report_frame *frame = &stack->items[i];

		if (lines == 1 && i && i + 1 < stack->count) {
			widget_path(pen, stack, i, columns);
			continue;
		}
		char *place = report_frame_remark(frame);
		int room = columns - pen_measure(place) - 2;
		bool has_place =
		        *place && room >= MIN_OF(pen_measure(frame->name), 3 * NAME_WIDTH_LEAST);

		pen_name(pen, STYLE_PLAIN, frame->name, has_place ? room : columns);
		if (has_place)
			pen_printf(pen, STYLE_DIM, "  %s", place);
		free(place);
	}
}

void widget_remark(struct canvas *canvas, enum style style, const char *text)
{
	int most = MAX_OF(MIN_OF(REMARK_LINES_MOST, canvas->height - 2), 1);
	int lines = pen_count_lines(text, canvas->width);
	struct canvas band = canvas_take_bottom(canvas, MIN_OF(lines, most));

	pen_wrap(&(struct pen){.canvas = &band}, style, text, band.height);
}

void widget_cursor(struct canvas *canvas, int y)
{
	pen_text(&(struct pen){.canvas = canvas, .y = y}, STYLE_CURSOR, ">");
	canvas_paint(canvas, y, STYLE_CURSOR);
}
