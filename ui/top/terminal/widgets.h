/* Pieces that several screens share. */
#pragma once
#include <stddef.h>

#include "report/report.h"
#include "ui/top/terminal/canvas.h"
#include "ui/top/terminal/keys.h"

struct input;

enum {
	SCREEN_WIDTH_LEAST = 40,
	SCREEN_HEIGHT_LEAST = 8,
};

/* If the canvas is too small to use, says so on it and returns true. */
bool widget_too_small(struct canvas *canvas, const char *meanwhile);

/* As many of the mode's keys as fit on the rest of the line. `relabel`, unless it is NULL, may give
 * another word for an action, "" to leave it out, or NULL for the usual one. */
struct key_bar {
	enum mode mode;
	const char *(*relabel)(const void *context, enum action action);
	const void *context;
};

void widget_key_bar(struct pen *pen, const struct key_bar *bar);

/* "Label: text▏", keeping the end of a long text in sight and `spare` columns free. */
void widget_input(struct pen *pen, const char *label, const struct input *input, int spare);

/* Text at the right end of the pen's line, if there is room after the pen. */
void widget_flush_right(struct pen *pen, enum style style, const char *text);

/* "── name  facts ─────", and moves to the next line. */
void widget_title(struct pen *pen, const char *name, const char *facts);

/* "inner < outer < ...", from frame `first`, for as long as it fits in `columns`. */
void widget_path(struct pen *pen, const report_stack *stack, size_t first, int columns);

/* Draws each frame on a line, with its place in the source, from the pen's column. Leaves the pen
 * below the last. */
void widget_stack(struct pen *pen, const report_stack *stack, int lines, int columns);

/* Takes lines off the bottom of a canvas for a wrapped remark. */
void widget_remark(struct canvas *canvas, enum style style, const char *text);

/* Marks a line as the cursor's. */
void widget_cursor(struct canvas *canvas, int y);
