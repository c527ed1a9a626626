#include "ui/formats/diff.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/macros.h"
#include "report/kind.h"
#include "report/text/csv.h"
#include "report/text/page.h"
#include "report/text/table.h"

static struct text_number signed_percent(double change)
{
	struct text_number text;

	snprintf(text.text, sizeof(text.text), "%s%.30s",
	         change >= 0.05    ? "+"
	         : change <= -0.05 ? "-"
	                           : "",
	         text_percent(fabs(change) < 0.05 ? 0 : fabs(change)).text);
	return text;
}

static struct text_number figure_of(const struct report_diff *diff, const struct diff_side *side)
{
	if (diff->method->figures == DIFF_OF_SHARES)
		return text_percent(side->share_percent);
	return side->count ? text_duration(side->ns[diff->measure]) : (struct text_number){"-"};
}

static const char *figure_name(const struct report_diff *diff)
{
	return diff->method->figure_name ?: diff_measure_name(diff->measure);
}

void describe_change(const struct report_diff *diff, const struct diff_row *row, struct buffer *out)
{
	buffer_printf(out, "%s %s to %s (%s)", figure_name(diff),
	              figure_of(diff, &row->before).text, figure_of(diff, &row->after).text,
	              signed_percent(row->change).text);
}

static void add_other_change(struct table *table, const struct report_diff *diff,
                             const struct diff_row *row, enum diff_measure measure)
{
	double change = diff_change_percent(row->before.ns[measure], row->after.ns[measure]);
	bool applies = diff->method->figures == DIFF_OF_DURATIONS && measure != diff->measure &&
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
	table_add(table, figure_of(diff, &row->before).text);
	table_add(table, figure_of(diff, &row->after).text);
	table_add(table, row->verdict <= DIFF_SAME ? signed_percent(row->change).text : NULL);
	table_add(table, diff_verdict_name(row->verdict));
	add_other_change(table, diff, row, DIFF_P50);
	add_other_change(table, diff, row, DIFF_P99);
	add_other_change(table, diff, row, DIFF_MEAN);
	buffer_printf(&counts, "%s to %s", text_count(row->before.count).text,
	              text_count(row->after.count).text);
	table_add(table, buffer_text(&counts));
	table_add(table, with_object ? row->object : NULL);
	buffer_free(&counts);
}

static void diff_as_text(const struct report_diff *diff, const struct page *page)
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
	        {diff->method->count_title, TABLE_NUMBER, 4},
	        {"OBJECT", TABLE_WORDS, 5},
	};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};
	size_t counts[DIFF_GONE + 1] = {0}, hidden = 0, in_doubt = 0;
	struct buffer summary = {0};
	bool with_objects = spans_objects(diff);

	vec_foreach (row, &diff->rows) {
		in_doubt += row->is_in_doubt;
		if (counts[row->verdict]++ < page_limit(page, 20, SIZE_MAX))
			add_text_row(&table, diff, row, with_objects);
		else
			hidden++;
	}
	for (enum diff_verdict verdict = DIFF_SLOWER; verdict <= DIFF_GONE; verdict++)
		if (counts[verdict])
			buffer_printf(&summary, "%s%s %s", summary.size ? ", " : "",
			              text_count(counts[verdict]).text, diff_verdict_name(verdict));
	page_line(page, "Compared by %s: %s.", figure_name(diff),
	          summary.size ? buffer_text(&summary) : "nothing was measured");
	if (diff->rows.count)
		page_gap(page);
	table_finish(&table, page->columns, page->out);
	page_more(page, hidden, "that weigh less");
	if (in_doubt) {
		page_gap(page);
		page_line(page,
		          "note: %s within the sampling error, and counted as the same; longer "
		          "traces narrow it.",
		          counted(in_doubt, "change").text);
	}
	buffer_free(&summary);
}

static double rounded(double percent)
{
	return round(percent * 100) / 100;
}

static json_t *side_as_json(const struct report_diff *diff, const struct diff_side *side)
{
	json_t *json = json_pack("{sI}", "count", (json_int_t)side->count);
	char key[16];

	if (diff->method->figures == DIFF_OF_SHARES) {
		json_object_set_new(json, "share_percent", json_real(rounded(side->share_percent)));
		return json;
	}
	for (enum diff_measure measure = DIFF_P50; measure < DIFF_MEASURES && side->count;
	     measure++) {
		snprintf(key, sizeof(key), "%s_ns", diff_measure_name(measure));
		if (diff->method->figures == DIFF_OF_DURATIONS || measure == diff->measure)
			json_object_set_new(json, key, json_integer((json_int_t)side->ns[measure]));
	}
	return json;
}

static void diff_as_json(const struct report_diff *diff, struct buffer *out)
{
	buffer_printf(out,
	              "{\"version\":%d,\"kind\":\"diff\",\"of\":\"%s\",\"by\":\"%s\",\"changes\":[",
	              REPORT_VERSION, diff->before->kind->name,
	              diff->method->figures == DIFF_OF_SHARES ? "share"
	                                                      : diff_measure_name(diff->measure));
	vec_foreach (row, &diff->rows) {
		buffer_add(out, ",", row != diff->rows.items);
		json_append(out, json_pack("{so so ss so* sf so so}", "name", json_text(row->name),
		                           "object", json_text(row->object), "verdict",
		                           diff_verdict_name(row->verdict), "within_sampling_error",
		                           row->is_in_doubt ? json_true() : NULL, "change_percent",
		                           rounded(row->change), "before",
		                           side_as_json(diff, &row->before), "after",
		                           side_as_json(diff, &row->after)));
	}
	buffer_printf(out, "]}\n");
}

static void add_csv_side(const struct report_diff *diff, const struct diff_side *side,
                         struct buffer *out)
{
	csv_count(out, side->count);
	if (diff->method->figures == DIFF_OF_SHARES)
		buffer_printf(out, ",%.2f", side->share_percent);
	else
		csv_count(out, side->ns[diff->measure]);
}

static void diff_as_csv(const struct report_diff *diff, struct buffer *out)
{
	const char *unit = diff->method->figures == DIFF_OF_SHARES ? "share_percent" : "ns";

	buffer_printf(out,
	              "name,object,verdict,change_percent,before_count,before_%s,after_count,"
	              "after_%s\n",
	              unit, unit);
	vec_foreach (row, &diff->rows) {
		csv_text(out, row->name);
		csv_text(out, row->object);
		buffer_printf(out, ",%s,%.2f", diff_verdict_name(row->verdict), row->change);
		add_csv_side(diff, &row->before, out);
		add_csv_side(diff, &row->after, out);
		csv_end_row(out);
	}
}

void render_diff(enum format format, const struct report_diff *diff, unsigned columns,
                 struct buffer *out)
{
	if (format == FORMAT_JSON)
		diff_as_json(diff, out);
	else if (format == FORMAT_CSV)
		diff_as_csv(diff, out);
	else
		diff_as_text(diff, &(struct page){.out = out, .columns = columns});
}
