/* Where the time of slow calls went. Each of these draws from the pen's column on at most `lines`
 * lines, and leaves the pen in that column below them. They draw nothing if no call was explained.
 */
#pragma once
#include "ui/top/terminal/canvas.h"

struct report_why;

/* The one sentence, for all the slow calls of a function. */
void draw_why_sentence(struct pen *pen, const struct report_why *why, int lines);

/* A heading with the split, and then a line for each of the largest parts, with its stack. */
void draw_why(struct pen *pen, const struct report_why *why, int lines);
