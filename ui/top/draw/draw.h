/* Draws a view on a canvas. Drawing also notes in the view how many lines fitted, which the paging
 * keys need. */
#pragma once
#include "base/text.h"
#include "report/kinds/locks.h"
#include "ui/top/state/view.h"

void draw_view(struct view *view, struct canvas *canvas);

/* The heading and every row, on a canvas made tall enough: for a pipe. */
void draw_plain(struct view *view, int width, struct canvas *canvas);

/* Whether the detail pane shows on a screen that tall. */
bool draw_has_pane(const struct view *view, int height);

/* ---- The parts. Each fills the canvas that it is given. ---- */

void draw_overview(struct view *view, struct canvas *canvas);
void draw_flame(struct overview *overview, struct canvas *canvas);
void draw_threads(struct view *view, struct canvas *canvas, bool has_pane);
void draw_heap(struct view *view, struct canvas *canvas, bool has_pane);
void draw_heap_site(struct view *view, struct canvas *canvas);
void draw_table(struct view *view, struct canvas *canvas);
void draw_function_detail(struct view *view, const struct line *line, struct canvas *canvas);
void draw_lock_detail(const struct row *row, struct canvas *canvas);
void draw_lock_stacks(struct view *view, struct canvas *canvas);
void draw_callers(struct view *view, struct canvas *canvas);
void draw_source(struct view *view, struct canvas *canvas);
void draw_picker(struct picker *picker, struct canvas *canvas);
void draw_help(struct view *view, struct canvas *canvas);
void draw_output(struct view *view, struct canvas *canvas);

/* What a sheet's columns are called, and how their values read. */
struct sheet_form {
	const char *name_title, *remark_title, *why_empty;
	struct sheet_column {
		const char *title; /* NULL after the last */
		int width;
		struct text_number (*format)(double value);
	} columns[SHEET_COLUMNS_MOST];
	void (*draw_remark)(const struct sheet_row *row, struct pen *pen);
};

void draw_sheet(struct sheet *sheet, const struct sheet_form *form, struct canvas *canvas);

/* "2 in flight, one for 3ms" */
void draw_describe_flight(const struct watch_flight *flight, struct buffer *out);

/* The sentence on a deadlock's banner. */
void draw_describe_deadlock(const struct model *model, const struct report_deadlock *deadlock,
                            struct buffer *out);
