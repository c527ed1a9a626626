/* --tree in the formats for programs: a row for each node, in the order of an outline. */
#include <inttypes.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/macros.h"
#include "report/call_tree.h"
#include "report/report_json.h"
#include "report/text/csv.h"
#include "ui/formats/render.h"

void render_tree_csv(const struct report *report, struct buffer *out)
{
	const char *value = report->kind->stack_legend(report).types[0].name;
	struct call_tree tree = call_tree_of(report);
	call_node_ids rows = call_tree_outline(&tree, 1);

	buffer_printf(out, "name,depth,self_%s,total_%s\n", value, value);
	vec_foreach (id, &rows) {
		const struct call_node *node = &tree.nodes.items[*id];

		csv_text(out, node->frame.name);
		csv_counts(out, (uint64_t[]){node->depth, node->self[0], node->total[0]}, 3);
		csv_end_row(out);
	}
	vec_free(&rows);
	call_tree_free(&tree);
}

void render_tree_json(const struct report *report, struct buffer *out)
{
	struct call_tree tree = call_tree_of(report);
	call_node_ids rows = call_tree_outline(&tree, 1);

	report_to_json(report, out);
	out->size -= strlen("}\n");
	buffer_printf(out, ",\"tree\":[");
	vec_foreach (id, &rows) {
		const struct call_node *node = &tree.nodes.items[*id];

		buffer_printf(out, "%s{\"name\":", id == rows.items ? "" : ",");
		json_append(out, json_text(node->frame.name));
		buffer_printf(out,
		              ",\"depth\":%" PRIu32 ",\"self\":%" PRIu64 ",\"total\":%" PRIu64 "}",
		              node->depth, MIN_OF(node->self[0], (uint64_t)INT64_MAX),
		              MIN_OF(node->total[0], (uint64_t)INT64_MAX));
	}
	buffer_printf(out, "]}\n");
	vec_free(&rows);
	call_tree_free(&tree);
}
