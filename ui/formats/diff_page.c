/* The data of a comparison's page. */
#include <ctype.h>
#include <math.h>

#include "base/buffer.h"
#include "base/json.h"
#include "report/diff_stacks.h"
#include "ui/formats/diff.h"
#include "ui/formats/diff_words.h"

enum {
	TREE_PARTS = 20000 /* a node with less than one such part is too narrow to find */
};

static double figure_of(const struct report_diff *diff, const struct diff_side *side)
{
	if (diff->figures == DIFF_OF_SHARES)
		return side->share_percent;
	return (double)(diff->figures == DIFF_OF_AMOUNTS ? side->amount : side->ns[diff->measure]);
}

/* From 0 for no change, to 1 for something that has come or gone. */
static double strength_of(const struct diff_row *row)
{
	double larger = fmax(row->before.share_percent, row->after.share_percent);

	return larger > 0 ? fmin(row->weight / larger, 1) : 0;
}

static json_t *row_as_json(const struct report_diff *diff, const struct diff_row *row)
{
	const char *steady = diff->figures == DIFF_OF_SHARES ? ": only its share moved"
	                                                     : ", for each run or second";
	const char *remark = row->is_in_doubt ? ", within the sampling error"
	                     : row->is_steady ? steady
	                                      : "";

	return json_pack("{so so si ss ss ss ss ss si sf sf s[ff] s[ff]}", "name",
	                 json_text(row->name), "object", json_text(row->object), "depth",
	                 (int)row->depth, "before", diff_figure(diff, &row->before).text, "after",
	                 diff_figure(diff, &row->after).text, "change", diff_change(diff, row).text,
	                 "verdict", diff_verdict_name(diff, row->verdict), "remark", remark,
	                 "direction", (row->verdict == DIFF_SLOWER) - (row->verdict == DIFF_FASTER),
	                 "strength", strength_of(row), "change_percent", row->change, "figures",
	                 figure_of(diff, &row->before), figure_of(diff, &row->after), "counts",
	                 (double)row->before.count, (double)row->after.count);
}

static void add_node(const struct diff_tree *tree, uint32_t id, struct buffer *out)
{
	json_t *node = row_as_json(&tree->diff, &tree->diff.rows.items[id]);

	json_object_set_new(node, "weight",
	                    json_real((double)tree->calls.nodes.items[id].total[0]));
	buffer_add(out, ",", id != CALL_ROOT);
	json_append(out, node);
}

static void add_tree(const struct report_diff *diff, struct buffer *out)
{
	struct diff_tree tree = diff_tree_of(diff);
	call_node_ids shown = call_tree_outline(
	        &tree.calls, tree.calls.nodes.items[CALL_ROOT].total[0] / TREE_PARTS);

	add_node(&tree, CALL_ROOT, out);
	vec_foreach (id, &shown)
		add_node(&tree, *id, out);
	vec_free(&shown);
	diff_tree_free(&tree);
}

static json_t *strings_as_json(const report_strings *strings)
{
	json_t *list = json_array();

	vec_foreach (text, strings)
		json_array_append_new(list, json_text(*text));
	return list;
}

/* The text's column titles are in capitals, and the page's are not. */
static json_t *title_as_json(const char *title)
{
	struct buffer text = {0};

	for (const char *at = title ?: ""; *at; at++)
		buffer_printf(&text, "%c", at == title ? *at : tolower((unsigned char)*at));

	json_t *json = json_text(buffer_text(&text));

	buffer_free(&text);
	return json;
}

void describe_diff_for_page(const struct report_diff *diff, struct buffer *out)
{
	struct diff_words words = diff_words_of(diff);

	json_append(out, json_pack("{ss so so so so so so so sb}", "of", diff->after->kind->name,
	                           "command", json_text(diff->after->run.command), "summary",
	                           json_text(words.summary), "sides", strings_as_json(&words.sides),
	                           "notes", strings_as_json(&words.notes), "warnings",
	                           strings_as_json(&words.warnings), "row_title",
	                           title_as_json(diff->method->row_title), "count_title",
	                           title_as_json(diff->method->count_title), "shows_tree",
	                           diff->after->shows_tree));
	/* The rows go inside that object one by one, since there may be very many. */
	out->size--;
	buffer_printf(out, ",\"rows\":[");
	vec_foreach (row, &diff->rows) {
		buffer_add(out, ",", row != diff->rows.items);
		json_append(out, row_as_json(diff, row));
	}
	buffer_printf(out, "],\"tree\":[");
	if (diff_has_tree(diff))
		add_tree(diff, out);
	buffer_printf(out, "]}");
	diff_words_free(&words);
}
