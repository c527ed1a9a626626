#include "ui/top/terminal/canvas.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "ui/top/terminal/glyphs.h"

static const struct cell blank = {.text = " "};

void canvas_reset(struct canvas *canvas, int width, int height)
{
	size_t count = (size_t)width * (size_t)height;

	canvas->cells = mem_resize(canvas->cells, count + 1, sizeof(struct cell));
	canvas->width = width;
	canvas->height = height;
	for (size_t i = 0; i < count; i++)
		canvas->cells[i] = blank;
}

void canvas_free(struct canvas *canvas)
{
	free(canvas->cells);
	*canvas = (struct canvas){0};
}

struct canvas canvas_take_top(struct canvas *canvas, int lines)
{
	struct canvas top = {canvas->width, MAX_OF(MIN_OF(lines, canvas->height), 0),
	                     canvas->cells};

	canvas->cells += (size_t)top.height * (size_t)canvas->width;
	canvas->height -= top.height;
	return top;
}

struct canvas canvas_take_bottom(struct canvas *canvas, int lines)
{
	struct canvas bottom = *canvas;

	*canvas = canvas_take_top(&bottom, canvas->height - lines);
	return bottom;
}

struct cell *canvas_cell(const struct canvas *canvas, int x, int y)
{
	if (x < 0 || x >= canvas->width || y < 0 || y >= canvas->height)
		return NULL;
	return &canvas->cells[(size_t)y * (size_t)canvas->width + (size_t)x];
}

void canvas_paint(struct canvas *canvas, int y, enum style style)
{
	struct cell *cell;

	for (int x = 0; (cell = canvas_cell(canvas, x, y)); x++)
		cell->style = style;
}

void canvas_text(const struct canvas *canvas, struct buffer *out)
{
	for (int y = 0; y < canvas->height; y++) {
		const struct cell *line = canvas_cell(canvas, 0, y);
		int end = line ? canvas->width : 0;

		while (end && !strcmp(line[end - 1].text, " "))
			end--;
		for (int x = 0; x < end; x++)
			buffer_add(out, line[x].text, strlen(line[x].text));
		buffer_add(out, "\n", 1);
	}
}

/* Half of a wide character cannot stay once its other half is overwritten. */
static void clear_cell(struct canvas *canvas, int x, int y)
{
	struct cell *cell = canvas_cell(canvas, x, y), *next = canvas_cell(canvas, x + 1, y);

	if (!cell->text[0])
		cell[-1] = blank;
	else if (next && !next->text[0])
		*next = blank;
	*cell = blank;
}

static void put(struct pen *pen, const struct cell *character, int width)
{
	struct cell *first = canvas_cell(pen->canvas, pen->x, pen->y);
	struct cell *last = canvas_cell(pen->canvas, pen->x + width - 1, pen->y);

	if (first && last) {
		clear_cell(pen->canvas, pen->x, pen->y);
		clear_cell(pen->canvas, pen->x + width - 1, pen->y);
		*last = (struct cell){.style = character->style};
		*first = *character;
	}
	pen->x += width;
}

/* Reads one character and the accents that follow it. Returns its width. */
static int take_character(const char **text, struct cell *out)
{
	size_t used = 0;
	int width = 0;

	memset(out->text, 0, sizeof(out->text));
	while (**text) {
		const char *next = *text;
		int columns = (int)text_step(&next);
		size_t size = (size_t)(next - *text);

		if (width && columns)
			break;
		width += columns;
		if (width && used + size < sizeof(out->text)) {
			memcpy(out->text + used, *text, size);
			used += size;
		}
		*text = next;
	}
	return width;
}

/* Writes safe text as far as the column `end`, and returns the rest. */
static const char *put_text(struct pen *pen, enum style style, const char *text, int end)
{
	struct cell character = {.style = style};

	while (*text) {
		const char *next = text;
		int width = take_character(&next, &character);

		if (pen->x + width > end)
			break;
		if (width)
			put(pen, &character, width);
		text = next;
	}
	return text;
}

void pen_glyph(struct pen *pen, enum style style, const char *glyph, int times)
{
	while (times-- > 0)
		put_text(pen, style, glyph, pen->canvas->width);
}

int pen_measure(const char *text)
{
	char *safe = text_safe(text);
	int width = (int)text_width(safe);

	free(safe);
	return width;
}

void pen_text(struct pen *pen, enum style style, const char *text)
{
	char *safe = text_safe(text);

	if (*put_text(pen, style, safe, pen->canvas->width))
		pen->x = MAX_OF(pen->x, pen->canvas->width);
	free(safe);
}

void pen_printf(struct pen *pen, enum style style, const char *format, ...)
{
	struct buffer text = {0};
	va_list args;

	va_start(args, format);
	buffer_vprintf(&text, format, args);
	va_end(args);
	pen_text(pen, style, buffer_text(&text));
	buffer_free(&text);
}

void pen_right(struct pen *pen, enum style style, const char *text, int columns)
{
	pen->x += columns - pen_measure(text);
	pen_text(pen, style, text);
}

void pen_name(struct pen *pen, enum style style, const char *name, int columns)
{
	if (columns <= 0)
		return;

	char *safe = text_shorten(name, (size_t)columns);

	pen_glyph(pen, style, safe, 1);
	free(safe);
}

void pen_sentence(struct pen *pen, enum style style, const char *text)
{
	char *safe = text_safe(text);
	const char *ellipsis = glyphs()->ellipsis;

	if ((int)text_width(safe) <= pen_room(pen)) {
		pen_glyph(pen, style, safe, 1);
	} else {
		put_text(pen, style, safe, pen->canvas->width - (int)text_width(ellipsis));
		pen_glyph(pen, style, ellipsis, 1);
		pen->x = MAX_OF(pen->x, pen->canvas->width);
	}
	free(safe);
}

/* How many bytes of safe text go on a line that many columns wide. */
static size_t line_size(const char *text, int columns)
{
	const char *at = text, *space = NULL;
	struct cell character;

	while (*at) {
		const char *next = at;

		if (*at == ' ' && at > text)
			space = at;
		columns -= take_character(&next, &character);
		if (columns < 0)
			return (size_t)((space ? space : at) - text);
		at = next;
	}
	return (size_t)(at - text);
}

void pen_wrap(struct pen *pen, enum style style, const char *text, int lines)
{
	char *safe = text_safe(text);
	const char *rest = safe;

	for (; *rest && lines > 0; lines--, pen->y++) {
		size_t size = lines == 1 ? strlen(rest) : line_size(rest, pen_room(pen));
		char *line = mem_strndup(rest, size);
		struct pen line_pen = *pen;

		pen_sentence(&line_pen, style, line);
		free(line);
		rest += size + strspn(rest + size, " ");
	}
	free(safe);
}

int pen_count_lines(const char *text, int columns)
{
	struct canvas nowhere = {.width = columns};
	struct pen pen = {.canvas = &nowhere};

	pen_wrap(&pen, STYLE_PLAIN, text, (int)MIN_OF(strlen(text), (size_t)1000));
	return pen.y;
}
