#include "ui/top/state/sheet.h"

#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "base/map.h"

static double order_of(double value)
{
	return isnan(value) ? -INFINITY : value;
}

static int compare_rows(const void *left, const void *right, void *context)
{
	const struct sheet_row *a = left, *b = right;
	const struct sheet *sheet = context;
	int order = COMPARE(a->is_minor, b->is_minor)
	                    ?: COMPARE(order_of(b->values[sheet->sort]),
	                               order_of(a->values[sheet->sort]));

	return COMPARE(a->old_place, b->old_place)
	               ?: (sheet->inverted ? -order : order) ?: COMPARE(a->key, b->key);
}

void sheet_fill(struct sheet *sheet, sheet_rows rows, bool keep_order)
{
	const struct sheet_row *before = sheet_selected(sheet);
	uint64_t selected = before ? before->key : 0;
	struct map places = {0};

	if (keep_order)
		vec_foreach (row, &sheet->rows)
			map_put(&places, row->key, (void *)(row - sheet->rows.items + 1));
	sheet_free(sheet);
	vec_foreach (row, &rows) {
		row->old_place = (size_t)map_get(&places, row->key) ?: SIZE_MAX;
		if (input_matches(&sheet->filter, row->name))
			vec_push(&sheet->rows, *row);
		else
			free(row->name);
	}
	vec_free(&rows);
	map_free(&places);
	if (sheet->rows.count)
		qsort_r(sheet->rows.items, sheet->rows.count, sizeof(struct sheet_row),
		        compare_rows, sheet);
	sheet->cursor =
	        sheet->moved ? keys_move(ACTION_NONE, sheet->cursor, sheet->rows.count, 0) : 0;
	for (size_t i = 0; sheet->moved && i < sheet->rows.count; i++)
		if (sheet->rows.items[i].key == selected)
			sheet->cursor = i;
}

void sheet_free(struct sheet *sheet)
{
	vec_foreach (row, &sheet->rows)
		free(row->name);
	vec_free(&sheet->rows);
}

const struct sheet_row *sheet_selected(const struct sheet *sheet)
{
	return sheet->cursor < sheet->rows.count ? &sheet->rows.items[sheet->cursor] : NULL;
}

void sheet_move(struct sheet *sheet, enum action motion)
{
	sheet->cursor = keys_move(motion, sheet->cursor, sheet->rows.count, sheet->page);
	sheet->moved = sheet->rows.count > 0;
}

void sheet_sort_beside(struct sheet *sheet, int direction)
{
	do
		sheet->sort = (sheet->sort + (size_t)(SHEET_COLUMNS_MOST + direction)) %
		              SHEET_COLUMNS_MOST;
	while (sheet->shown && !(sheet->shown >> sheet->sort & 1));
	sheet->inverted = false;
}

bool sheet_search(struct sheet *sheet, const struct input *text, int direction, size_t skip)
{
	size_t count = sheet->rows.count;

	for (size_t i = skip; i < count + skip && count; i++) {
		size_t at = (sheet->cursor + (direction < 0 ? count - i % count : i)) % count;

		if (input_matches(text, sheet->rows.items[at].name)) {
			sheet->cursor = at;
			sheet->moved = true;
			return true;
		}
	}
	return false;
}
