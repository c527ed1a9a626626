/* A flat table: a name, some figures, and a remark that takes the rest of the line. */
#include <math.h>

#include "base/macros.h"
#include "base/mem.h"
#include "ui/top/draw/draw.h"
#include "ui/top/terminal/glyphs.h"
#include "ui/top/terminal/widgets.h"

enum {
	GAP = 2,
	NAME_WIDTH_LEAST = 16,
	REMARK_WIDTH_FAIR = 30, /* the later columns are dropped to leave this much */
	COLUMNS_LEAST = 2,
};

static int column_room(const struct sheet_column *column)
{
	return MAX_OF(pen_measure(column->title) + 1, column->width) + 1;
}

static bool has_values(const struct sheet *sheet, size_t column)
{
	vec_foreach (row, &sheet->rows)
		if (!isnan(row->values[column]))
			return true;
	return false;
}

/* Returns the width of the names. */
static int choose_columns(struct sheet *sheet, const struct sheet_form *form, int width)
{
	int name_width = NAME_WIDTH_LEAST, used = 1;

	vec_foreach (row, &sheet->rows)
		name_width = MAX_OF(name_width, MIN_OF(pen_measure(row->name), width * 2 / 5));
	sheet->shown = 0;
	for (size_t i = 0; i < SHEET_COLUMNS_MOST && form->columns[i].title; i++) {
		int spare = width - used - name_width - column_room(&form->columns[i]);

		if (!has_values(sheet, i) || (i >= COLUMNS_LEAST && spare < REMARK_WIDTH_FAIR))
			continue;
		sheet->shown |= 1U << i;
		used += column_room(&form->columns[i]);
	}
	return MIN_OF(name_width, width - used);
}

static void draw_headings(const struct sheet *sheet, const struct sheet_form *form, int name_width,
                          struct pen pen)
{
	pen_text(&pen, STYLE_HEADING, form->name_title);
	pen.x = 1 + name_width;
	for (size_t i = 0; i < SHEET_COLUMNS_MOST; i++) {
		if (!(sheet->shown >> i & 1))
			continue;

		const char *mark = sheet->inverted ? glyphs()->ascending : glyphs()->descending;
		char *title =
		        mem_printf("%s%s", i == sheet->sort ? mark : "", form->columns[i].title);

		pen_right(&pen, STYLE_HEADING, title, column_room(&form->columns[i]));
		free(title);
	}
	pen.x += GAP;
	if (pen_room(&pen) >= pen_measure(form->remark_title))
		pen_text(&pen, STYLE_HEADING, form->remark_title);
}

static void draw_row(const struct sheet *sheet, const struct sheet_form *form, int name_width,
                     const struct sheet_row *row, struct pen pen)
{
	enum style style = row->is_minor ? STYLE_DIM : STYLE_PLAIN;

	pen_name(&pen, style, row->name, name_width);
	pen.x = 1 + name_width;
	for (size_t i = 0; i < SHEET_COLUMNS_MOST; i++)
		if (sheet->shown >> i & 1)
			pen_right(&pen, style,
			          isnan(row->values[i])
			                  ? "-"
			                  : form->columns[i].format(row->values[i]).text,
			          column_room(&form->columns[i]));
	pen.x += GAP;
	if (pen_room(&pen) >= pen_measure(form->remark_title))
		form->draw_remark(row, &pen);
}

void draw_sheet(struct sheet *sheet, const struct sheet_form *form, struct canvas *canvas)
{
	int name_width = choose_columns(sheet, form, canvas->width);
	struct pen pen = {canvas, 1, 0};

	sheet->page = (size_t)MAX_OF(canvas->height - 1, 0);
	sheet->scroll =
	        scroll_to_show(sheet->scroll, sheet->cursor, sheet->rows.count, sheet->page);
	draw_headings(sheet, form, name_width, pen);
	for (size_t i = sheet->scroll; i < sheet->rows.count && ++pen.y < canvas->height; i++) {
		draw_row(sheet, form, name_width, &sheet->rows.items[i], pen);
		if (i == sheet->cursor)
			widget_cursor(canvas, pen.y);
	}
	if (!sheet->rows.count)
		pen_wrap(&(struct pen){canvas, 1, 1}, STYLE_PLAIN,
		         sheet->filter.text[0] ? "No row matches the filter. Esc clears it."
		                               : form->why_empty,
		         3);
}
