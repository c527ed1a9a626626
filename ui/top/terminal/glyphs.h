/* The viewer's symbols, in Unicode or in ASCII as text_is_ascii() says, and the charts made of
 * them. In every chart a count above zero leaves a mark, however small it is. */
#pragma once
#include <stdint.h>

#include "ui/top/terminal/canvas.h"

struct histogram;

struct glyphs {
	const char *spark[8]; /* rising */
	const char *bar[8];   /* eighths of a cell, rising */
	const char *heat[HEAT_LEVELS];
	const char *rule, *edge, *branch, *last_branch;
	const char *open, *closed, *fold; /* the lines of a call tree */
	const char *descending, *ascending, *pointer, *caret, *ellipsis;
};

const struct glyphs *glyphs(void);

/* Sparklines share one log axis, from 10 ns to 10 s, and the end cells also count what lies beyond.
 * A sparkline's width is a multiple of the number of decades. */
enum {
	SPARK_DECADES = 9,
	SPARK_WIDTH_LIMIT = 5 * SPARK_DECADES,
};

void chart_spark_axis(struct pen *pen, enum style style, int width);
void chart_sparkline(struct pen *pen, const struct histogram *histogram, int width);

/* A bar that is `width` long when count is `most`. */
void chart_bar(struct pen *pen, uint64_t count, uint64_t most, int width);

/* One cell of a heat map whose fullest holds `most`. */
void chart_heat(struct pen *pen, uint64_t count, uint64_t most);
