#include "ui/formats/diff.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/macros.h"
#include "report/diff_stacks.h"
#include "report/text/csv.h"
#include "report/text/outline.h"
#include "report/text/table.h"
#include "ui/formats/diff_words.h"
#include "ui/formats/render.h"

enum {
	TREE_COLUMN = 8
};

void describe_change(const struct report_diff *diff, const struct diff_row *row, struct buffer *out)
{
	buffer_printf(out, "%s %s to %s (%s)", diff_figure_name(diff),
	              diff_figure(diff, &row->before).text, diff_figure(diff, &row->after).text,
	              diff_change(diff, row).text);
}

/* ---- Text ---- */

static void add_other_change(struct table *table, const struct report_diff *diff,
                             const struct diff_row *row, enum diff_measure measure)
{
	double change = diff_change_percent(row->before.ns[measure], row->after.ns[measure]);
	bool applies = diff->figures == DIFF_OF_DURATIONS && measure != diff->measure &&
	               row->before.count && row->after.count;

	table_add(table, applies ? signed_percent(change).text : NULL);
}

/* Whether the rows come from several objects, so that two may have the same name. */
static bool spans_objects(const struct report_diff *diff)
{
	vec_foreach (row, &diff->rows)
		if (strcmp(row->object ?: "", diff->rows.items[0].object ?: "") != 0)
			return true;
	return false;
}

static void add_text_row(struct table *table, const struct report_diff *diff,
                         const struct diff_row *row, bool with_object)
{
	struct buffer counts = {0};

	table_add(table, row->name);
	table_add(table, diff_figure(diff, &row->before).text);
	table_add(table, diff_figure(diff, &row->after).text);
	table_add(table, diff_change(diff, row).text);
	table_add(table, diff_verdict_name(diff, row->verdict));
	add_other_change(table, diff, row, DIFF_P50);
	add_other_change(table, diff, row, DIFF_P99);
	add_other_change(table, diff, row, DIFF_MEAN);
	buffer_printf(&counts, "%s to %s", text_count(row->before.count).text,
	              text_count(row->after.count).text);
	table_add(table, diff->method->count_title ? buffer_text(&counts) : NULL);
	table_add(table, with_object ? row->object : NULL);
	buffer_free(&counts);
}

static void print_table(const struct report_diff *diff, const struct page *page)
{
	const struct table_column columns[] = {
	        {diff->method->row_title, TABLE_NAME, 0},
	        {"BEFORE", TABLE_NUMBER, 0},
	        {"AFTER", TABLE_NUMBER, 0},
	        {"CHANGE", TABLE_NUMBER, 0},
	        {"", TABLE_WORDS, 0},
	        {"P50", TABLE_NUMBER, 3},
	        {"P99", TABLE_NUMBER, 1},
	        {"MEAN", TABLE_NUMBER, 2},
	        {diff->method->count_title ?: "", TABLE_NUMBER, 4},
	        {"OBJECT", TABLE_WORDS, 5},
	};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};
	size_t counts[DIFF_GONE + 1] = {0}, hidden = 0;
	bool with_objects = spans_objects(diff);

	vec_foreach (row, &diff->rows) {
		if (counts[row->verdict]++ < page_limit(page, 20, SIZE_MAX))
			add_text_row(&table, diff, row, with_objects);
		else
			hidden++;
	}
	if (diff->rows.count)
		page_gap(page);
	table_finish(&table, page->columns, page->out);
	page_more(page, hidden, "that weigh less");
}

static void add_node_figures(struct buffer *out, uint32_t id, const void *context)
{
	const struct report_diff *diff = context;
	const struct diff_row *row = &diff->rows.items[id];

	text_add_right(out, diff_figure(diff, &row->before).text, TREE_COLUMN);
	text_add_right(out, diff_figure(diff, &row->after).text, TREE_COLUMN);
	text_add_right(out,
	               row->verdict == DIFF_SAME ? diff_verdict_name(diff, row->verdict)
	                                         : diff_change(diff, row).text,
	               TREE_COLUMN);
}

static void print_tree(const struct diff_tree *tree, const struct page *page)
{
	char titles[3 * TREE_COLUMN + 1];

	snprintf(titles, sizeof(titles), "%*s%*s%*s", TREE_COLUMN, "BEFORE", TREE_COLUMN, "AFTER",
	         TREE_COLUMN, "CHANGE");
	page_gap(page);
	page_outline(page, &tree->calls, titles, add_node_figures, &tree->diff);
}

/* A change may be spread over so many functions that none of their rows shows it. */
static void print_largest_growth(const struct report_diff *diff, const struct page *page)
{
	struct diff_tree tree = diff_tree_of(diff);
	const struct diff_row *largest = NULL;

	vec_foreach (row, &tree.diff.rows)
		if (row->depth && row->verdict == DIFF_SLOWER &&
		    (!largest || row->weight > largest->weight))
			largest = row;
	if (largest) {
		page_gap(page);
		page_line(page,
		          "With all that it calls, %s grew the most: %s to %s. --tree shows where.",
		          largest->name, diff_figure(&tree.diff, &largest->before).text,
		          diff_figure(&tree.diff, &largest->after).text);
	}
	diff_tree_free(&tree);
}

static void diff_as_text(const struct report_diff *diff, const struct diff_tree *tree,
                         const struct page *page)
{
	struct diff_words words = diff_words_of(diff);

	page_line(page, "%s", words.summary);
	vec_foreach (side, &words.sides)
		page_line(page, "%s", *side);
	print_table(diff, page);
	if (tree)
		print_tree(tree, page);
	else if (diff->figures == DIFF_OF_SHARES)
		print_largest_growth(diff, page);
	if (words.notes.count || words.warnings.count)
		page_gap(page);
	vec_foreach (note, &words.notes)
		page_line(page, "note: %s", *note);
	vec_foreach (warning, &words.warnings)
		page_line(page, "warning: %s", *warning);
	diff_words_free(&words);
}

/* ---- JSON and CSV ---- */

static double rounded(double percent)
{
	return round(percent * 100) / 100;
}

static json_t *side_as_json(const struct report_diff *diff, const struct diff_side *side)
{
	json_t *json = json_pack("{sI}", "count", (json_int_t)side->count);
	char key[16];

	if (diff->figures == DIFF_OF_SHARES) {
		json_object_set_new(json, "share_percent", json_real(rounded(side->share_percent)));
		return json;
	}
	if (diff->figures == DIFF_OF_AMOUNTS) {
		json_object_set_new(json, "amount", json_integer((json_int_t)side->amount));
		return json;
	}
	for (enum diff_measure measure = DIFF_P50; measure < DIFF_MEASURES && side->count;
	     measure++) {
		snprintf(key, sizeof(key), "%s_ns", diff_measure_name(measure));
		if (diff->figures == DIFF_OF_DURATIONS || measure == diff->measure)
			json_object_set_new(json, key, json_integer((json_int_t)side->ns[measure]));
	}
	return json;
}

static void add_json_row(const struct report_diff *diff, const struct diff_row *row, bool is_first,
                         struct buffer *out)
{
	buffer_add(out, ",", !is_first);
	json_append(out, json_pack("{so so so* ss so* so* sf so so}", "name", json_text(row->name),
	                           "object", json_text(row->object), "depth",
	                           row->depth ? json_integer(row->depth) : NULL, "verdict",
	                           diff_verdict_name(diff, row->verdict), "within_sampling_error",
	                           row->is_in_doubt ? json_true() : NULL, "steady",
	                           row->is_steady ? json_true() : NULL, "change_percent",
	                           rounded(row->change), "before", side_as_json(diff, &row->before),
	                           "after", side_as_json(diff, &row->after)));
}

static const char *measure_name(const struct report_diff *diff)
{
	if (diff->figures == DIFF_OF_SHARES)
		return "share";
	return diff->figures == DIFF_OF_AMOUNTS ? "amount" : diff_measure_name(diff->measure);
}

static void diff_as_json(const struct report_diff *diff, const struct diff_tree *tree,
                         struct buffer *out)
{
	buffer_printf(out,
	              "{\"version\":%d,\"kind\":\"diff\",\"of\":\"%s\",\"by\":\"%s\",\"changes\":[",
	              REPORT_VERSION, diff->before->kind->name, measure_name(diff));
	vec_foreach (row, &diff->rows)
		add_json_row(diff, row, row == diff->rows.items, out);
	if (tree) {
		buffer_printf(out, "],\"tree\":[");
		for (uint32_t id = CALL_ROOT; (id = call_tree_next(&tree->calls, id, true));)
			add_json_row(&tree->diff, &tree->diff.rows.items[id],
			             out->data[out->size - 1] == '[', out);
	}
	buffer_printf(out, "]}\n");
}

static void add_csv_side(const struct report_diff *diff, const struct diff_side *side,
                         struct buffer *out)
{
	csv_count(out, side->count);
	if (diff->figures == DIFF_OF_SHARES)
		buffer_printf(out, ",%.2f", side->share_percent);
	else
		csv_count(out, diff->figures == DIFF_OF_AMOUNTS ? side->amount
		                                                : side->ns[diff->measure]);
}

static void add_csv_row(const struct report_diff *diff, const struct diff_row *row,
                        struct buffer *out)
{
	csv_text(out, row->name);
	if (row->depth)
		csv_count(out, row->depth);
	else
		csv_text(out, row->object);
	buffer_printf(out, ",%s,%.2f", diff_verdict_name(diff, row->verdict), row->change);
	add_csv_side(diff, &row->before, out);
	add_csv_side(diff, &row->after, out);
	csv_end_row(out);
}

/* A tree takes the place of the table. */
static void diff_as_csv(const struct report_diff *diff, const struct diff_tree *tree,
                        struct buffer *out)
{
	enum diff_figures figures = tree ? tree->diff.figures : diff->figures;
	const char *unit = figures == DIFF_OF_SHARES    ? "share_percent"
	                   : figures == DIFF_OF_AMOUNTS ? "amount"
	                                                : "ns";

	buffer_printf(
	        out, "name,%s,verdict,change_percent,before_count,before_%s,after_count,after_%s\n",
	        tree ? "depth" : "object", unit, unit);
	if (!tree) {
		vec_foreach (row, &diff->rows)
			add_csv_row(diff, row, out);
		return;
	}
	for (uint32_t id = CALL_ROOT; (id = call_tree_next(&tree->calls, id, true));)
		add_csv_row(&tree->diff, &tree->diff.rows.items[id], out);
}

void render_diff(enum format format, const struct report_diff *diff, unsigned columns,
                 struct buffer *out)
{
	if (format == FORMAT_HTML) {
		render_html_diff(diff, out);
		return;
	}
	bool has_tree = diff->after->shows_tree && diff_has_tree(diff);
	struct diff_tree made = has_tree ? diff_tree_of(diff) : (struct diff_tree){0};
	const struct diff_tree *tree = has_tree ? &made : NULL;

	if (format == FORMAT_JSON)
		diff_as_json(diff, tree, out);
	else if (format == FORMAT_CSV)
		diff_as_csv(diff, tree, out);
	else
		diff_as_text(diff, tree, &(struct page){.out = out, .columns = columns});
	diff_tree_free(&made);
}
