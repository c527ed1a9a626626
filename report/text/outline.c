#include "report/text/outline.h"

#include <ctype.h>

#include "base/buffer.h"
#include "base/macros.h"

enum {
	FILE_INDENT_MOST = 200,
	INDENT_LEAST = 8,
	NAME_WANTED = 28,
	SHARE_WIDTH = 6,
	AMOUNT_WIDTH = 9,
};

struct text_number amount_of(struct stack_value_type type, uint64_t amount)
{
	if (strcmp(type.unit, "nanoseconds") == 0)
		return text_duration(amount);
	return strcmp(type.unit, "bytes") == 0 ? text_bytes(amount) : text_count(amount);
}

/* A level that lies beyond the room starts at the left again, after its number. */
static void add_name(const struct page *page, const struct call_node *node, size_t used,
                     size_t step, size_t room)
{
	size_t start = page->out->size, indent = (node->depth - 1) * step;

	buffer_printf(page->out, "%*s", (int)(indent % room), "");
	if (indent >= room)
		buffer_printf(page->out, "[%u] ", node->depth);
	used += page->out->size - start;

	size_t left = MAX_OF(count_subtract(page->columns, used), (size_t)NAME_WANTED / 2);
	char *name =
	        page->columns ? text_shorten(node->frame.name, left) : text_safe(node->frame.name);

	buffer_printf(page->out, "%s\n", name);
	free(name);
}

void page_outline(const struct page *page, const struct call_tree *tree, const char *titles,
                  outline_figures *figures, const void *context)
{
	const uint64_t parts = page_limit(page, 100, 1000);
	const size_t used = text_width(titles) + 2;
	const size_t room = page->columns
	                            ? MAX_OF(count_subtract(page->columns, used + NAME_WANTED),
	                                     (size_t)INDENT_LEAST)
	                            : FILE_INDENT_MOST;
	uint64_t least = count_subtract(tree->nodes.items[CALL_ROOT].total[0], 1) / parts + 1;
	call_node_ids shown = call_tree_outline(tree, least);
	size_t deepest = 0, hidden = 0;

	vec_foreach (id, &shown)
		deepest = MAX_OF(deepest, tree->nodes.items[*id].depth);
	vec_foreach (node, &tree->nodes)
		hidden += node->total[0] && node->total[0] < least;
	if (shown.count)
		buffer_printf(page->out, "%s  CALL TREE\n", titles);
	vec_foreach (id, &shown) {
		figures(page->out, *id, context);
		buffer_printf(page->out, "  ");
		add_name(page, &tree->nodes.items[*id], used, 2 * deepest <= room ? 2 : 1, room);
	}
	if (hidden)
		page_line(page, "(%s with under %s of this tree; --format html has them all)",
		          counted(hidden, "more row").text, share_of(1, parts).text);
	vec_free(&shown);
}

struct shares {
	const struct call_tree *tree;
	struct stack_value_type type;
	uint64_t whole;
	size_t amount_width;
};

static void add_shares(struct buffer *out, uint32_t id, const void *context)
{
	const struct shares *shares = context;
	const struct call_node *node = &shares->tree->nodes.items[id];

	text_add_right(out, share_of(node->total[0], shares->whole).text, SHARE_WIDTH);
	text_add_right(out, share_of(node->self[0], shares->whole).text, SHARE_WIDTH + 1);
	text_add_right(out, amount_of(shares->type, node->total[0]).text, shares->amount_width);
}

void page_call_tree(const struct page *page, const struct report *report)
{
	struct call_tree tree = call_tree_of(report);
	struct stack_legend legend = report->kind->stack_legend(report);
	struct stack_value_type type = legend.types[0];
	const char *title = stack_legend_title(&legend);
	uint64_t kept = tree.nodes.items[CALL_ROOT].total[0];
	size_t widest = MAX_OF(strlen(title), text_width(amount_of(type, kept).text));
	struct shares shares = {&tree, type, count_add(kept, report_left_out(report, type.name)),
	                        MAX_OF(widest + 2, (size_t)AMOUNT_WIDTH)};
	struct buffer titles = {0};

	buffer_printf(&titles, "%*s %*s%*s", SHARE_WIDTH, "TOTAL", SHARE_WIDTH, "SELF",
	              (int)shares.amount_width, title);
	for (char *at = titles.data; *at; at++)
		*at = (char)toupper((unsigned char)*at);
	if (kept) {
		page_gap(page);
		page_outline(page, &tree, titles.data, add_shares, &shares);
	}
	buffer_free(&titles);
	call_tree_free(&tree);
}
