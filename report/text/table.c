#include "report/text/table.h"

#include "base/buffer.h"
#include "base/macros.h"
#include "base/text.h"

enum {
	GAP = 2,
	NAME_LEAST = 12,  /* a name is never cut shorter, even if the line then wraps */
	NAME_WANTED = 22, /* spare columns are left out to give a name this much */
	NAME_MOST = 64,
};

void table_add(struct table *table, const char *text)
{
	vec_push(&table->cells, text_safe(text));
}

static size_t line_width(const struct table *table, const size_t *widths, size_t name_most)
{
	size_t total = 0;

	for (size_t i = 0; i < table->column_count; i++)
		if (widths[i])
			total += GAP + (table->columns[i].style == TABLE_NAME
			                        ? MIN_OF(widths[i], name_most)
			                        : widths[i]);
	return total - GAP;
}

static bool drop_spare_column(const struct table *table, size_t *widths)
{
	size_t *sparest = NULL;
	unsigned highest = 0;

	for (size_t i = 0; i < table->column_count; i++) {
		if (widths[i] && table->columns[i].spare > highest) {
			highest = table->columns[i].spare;
			sparest = &widths[i];
		}
	}
	if (sparest)
		*sparest = 0;
	return sparest;
}

static void measure(const struct table *table, size_t *widths)
{
	for (size_t i = 0; i < table->cells.count; i++) {
		size_t column = i % table->column_count, cell = text_width(table->cells.items[i]);

		widths[column] = MAX_OF(widths[column], cell);
	}
	for (size_t i = 0; i < table->column_count; i++)
		if (widths[i])
			widths[i] = MAX_OF(widths[i], text_width(table->columns[i].title));
}

/* Returns the column's new width, which can be far below `most`, since a name loses all its
 * parameters at once. */
static size_t shorten_names(struct table *table, size_t column, size_t most)
{
	size_t width = text_width(table->columns[column].title);

	for (size_t i = column; i < table->cells.count; i += table->column_count) {
		char *name = text_shorten(table->cells.items[i], most);

		free(table->cells.items[i]);
		table->cells.items[i] = name;
		width = MAX_OF(width, text_width(name));
	}
	return width;
}

/* A column that is left out gets a width of 0. */
static void lay_out(struct table *table, size_t width, size_t *widths)
{
	size_t name_most = NAME_MOST;

	measure(table, widths);
	if (width) {
		while (line_width(table, widths, NAME_WANTED) > width &&
		       drop_spare_column(table, widths))
			continue;

		size_t others = line_width(table, widths, 0);

		name_most = others + NAME_LEAST < width ? width - others : NAME_LEAST;
	}
	for (size_t i = 0; i < table->column_count; i++)
		if (table->columns[i].style == TABLE_NAME && widths[i] > name_most)
			widths[i] = shorten_names(table, i, name_most);
}

/* Prints the titles if cells is NULL. */
static void print_row(const struct table *table, char *const *cells, const size_t *widths,
                      struct buffer *out)
{
	size_t start = out->size;

	for (size_t i = 0; i < table->column_count; i++) {
		const char *text = cells ? cells[i] : table->columns[i].title;

		if (!widths[i])
			continue;
		if (table->columns[i].style == TABLE_NUMBER)
			text_add_right(out, text, widths[i]);
		else
			text_add_left(out, text, widths[i]);
		buffer_printf(out, "%*s", GAP, "");
	}
	while (out->size > start && out->data[out->size - 1] == ' ')
		out->size--;
	buffer_add(out, "\n", 1);
}

void table_finish(struct table *table, unsigned width, struct buffer *out)
{
	size_t widths[TABLE_MAX_COLUMNS] = {0};

	if (!table->cells.count)
		return;
	lay_out(table, width, widths);
	print_row(table, NULL, widths, out);
	for (size_t i = 0; i + table->column_count <= table->cells.count; i += table->column_count)
		print_row(table, &table->cells.items[i], widths, out);
	vec_free_with_items(&table->cells);
}
