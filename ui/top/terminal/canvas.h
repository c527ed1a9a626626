/* A screenful of styled characters, as plain data. Everything is drawn here first, so layouts are
 * tested without a terminal, and no text reaches one without having been made safe. */
#pragma once
#include <stdbool.h>

struct buffer;

enum style {
	STYLE_PLAIN,
	STYLE_DIM,
	STYLE_BOLD,
	STYLE_ACCENT,
	STYLE_HEADING,
	STYLE_CURSOR,
	STYLE_WARNING,
	STYLE_ALERT,
	STYLE_HEAT, /* the coolest of HEAT_LEVELS */
	HEAT_LEVELS = 4,
	STYLE_COUNT = STYLE_HEAT + HEAT_LEVELS,
};

struct cell {
	char text[11]; /* UTF-8, with its accents; "" in the right half of a wide character */
	unsigned char style;
};

struct canvas {
	int width, height;
	struct cell *cells;
};

/* Where the next text goes. What falls outside the canvas is dropped. */
struct pen {
	struct canvas *canvas;
	int x, y;
};

/* Makes it blank and that size. A zeroed canvas is empty. */
void canvas_reset(struct canvas *canvas, int width, int height);
void canvas_free(struct canvas *canvas);

/* These take up to that many lines off one end of a canvas, and return them as a canvas that shares
 * its cells. Use them on a copy, and free neither. */
struct canvas canvas_take_top(struct canvas *canvas, int lines);
struct canvas canvas_take_bottom(struct canvas *canvas, int lines);

/* NULL outside the canvas. */
struct cell *canvas_cell(const struct canvas *canvas, int x, int y);

/* Restyles a whole line. */
void canvas_paint(struct canvas *canvas, int y, enum style style);

/* Appends each line as text, without its trailing spaces. */
void canvas_text(const struct canvas *canvas, struct buffer *out);

static inline int pen_room(const struct pen *pen)
{
	return pen->x < pen->canvas->width ? pen->canvas->width - pen->x : 0;
}

/* The columns that any text will take. */
int pen_measure(const char *text);

/* These take any bytes, and move the pen on. */
void pen_text(struct pen *pen, enum style style, const char *text);
void pen_printf(struct pen *pen, enum style style, const char *format, ...)
        __attribute__((format(printf, 3, 4)));
void pen_right(struct pen *pen, enum style style, const char *text, int columns);
void pen_name(struct pen *pen, enum style style, const char *name, int columns); /* at most */

/* Like pen_text, but ends with an ellipsis if the line is too short. */
void pen_sentence(struct pen *pen, enum style style, const char *text);

/* Breaks text between words, each line starting at the pen's column, and leaves the pen on the
 * line after. Writes no more than `lines`. */
void pen_wrap(struct pen *pen, enum style style, const char *text, int lines);

/* The lines that pen_wrap would take, given that many columns. */
int pen_count_lines(const char *text, int columns);

/* Moves to the start of the next line. */
static inline void pen_newline(struct pen *pen)
{
	pen->x = 0;
	pen->y++;
}

/* For the viewer's own symbols, which are already safe. */
void pen_glyph(struct pen *pen, enum style style, const char *glyph, int times);
