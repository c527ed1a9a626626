/* For --lines: names frames by their lines, so that every format ranks lines and not functions. */
#pragma once
#include "report/stack.h"

typedef VEC(report_stack *) report_stack_list;

/* Names each frame that has a line "file.c:12 function". A line gets the same name everywhere. */
void line_names_give(const report_stack_list *stacks);
