#include "report/call_tree.h"

#include "base/macros.h"

static void add_root(struct call_tree *tree)
{
	if (!tree->nodes.count)
		vec_push(&tree->nodes, (struct call_node){.frame.name = frame_text_make("all")});
}

static uint32_t child_of(struct call_tree *tree, uint32_t parent, const char *name, bool is_leaf)
{
	uint32_t id = (uint32_t)dict_add(&tree->by_name, dict_text(name, parent))->index + 1;

	if (id == tree->nodes.count)
		vec_push(&tree->nodes,
		         (struct call_node){.frame.name = frame_text_make(name),
		                            .is_leaf = is_leaf,
		                            .depth = tree->nodes.items[parent].depth + 1,
		                            .parent = parent});
	return id;
}

/* Boyer and Moore's vote finds a line that has most of the weight, and keeps no count for each. */
static void vote_for_line(struct call_node *node, const struct report_frame *frame, uint64_t weight)
{
	if (frame->line == node->frame.line && node->line_lead) {
		node->line_lead = count_add(node->line_lead, weight);
	} else if (weight < node->line_lead) {
		node->line_lead -= weight;
	} else {
		node->line_lead = weight - node->line_lead;
		frame_text_free(node->frame.file);
		node->frame = (struct report_frame){node->frame.name, frame_text_share(frame->file),
		                                    frame->line, frame->runtime, frame->inlined};
	}
}

static void add_values(uint64_t *sums, const uint64_t *values)
{
	for (size_t i = 0; i < STACK_VALUES; i++)
		sums[i] = count_add(sums[i], values[i]);
}

uint32_t call_tree_add(struct call_tree *tree, const struct weighted_stack *stack)
{
	uint32_t id = CALL_ROOT;

	add_root(tree);
	add_values(tree->nodes.items[id].total, stack->values);
	for (size_t i = stack->stack->count; i--;) {
		id = child_of(tree, id, stack->stack->items[i].name, false);
		vote_for_line(&tree->nodes.items[id], &stack->stack->items[i], stack->values[0]);
		add_values(tree->nodes.items[id].total, stack->values);
	}
	if (stack->leaf) {
		id = child_of(tree, id, stack->leaf, true);
		add_values(tree->nodes.items[id].total, stack->values);
	}
	add_values(tree->nodes.items[id].self, stack->values);
	return id;
}

static void add_stack(const struct weighted_stack *stack, void *tree)
{
	call_tree_add(tree, stack);
}

struct call_tree call_tree_of(const struct report *report)
{
	struct call_tree tree = {0};

	if (report->kind->stacks)
		report->kind->stacks(report, add_stack, &tree);
	call_tree_sort(&tree, 0);
	return tree;
}

struct ranked {
	uint64_t total;
	const char *name;
	uint32_t id;
};

static int lightest_first(const void *left, const void *right)
{
	const struct ranked *a = left, *b = right;

	return COMPARE(a->total, b->total) ?: strcmp(b->name, a->name);
}

void call_tree_sort(struct call_tree *tree, size_t value)
{
	VEC(struct ranked) order = {0};

	add_root(tree);
	for (uint32_t id = 0; id < tree->nodes.count; id++) {
		struct call_node *node = &tree->nodes.items[id];

		node->first_child = 0;
		if (id != CALL_ROOT)
			vec_push(&order, (struct ranked){node->total[value], node->frame.name, id});
	}
	vec_sort(&order, lightest_first);
	vec_foreach (next, &order) {
		struct call_node *node = &tree->nodes.items[next->id];

		node->next_sibling = tree->nodes.items[node->parent].first_child;
		tree->nodes.items[node->parent].first_child = next->id;
	}
	vec_free(&order);
}

uint32_t call_tree_next(const struct call_tree *tree, uint32_t node, bool descend)
{
	const struct call_node *nodes = tree->nodes.items;

	if (descend && nodes[node].first_child)
		return nodes[node].first_child;
	while (node != CALL_ROOT && !nodes[node].next_sibling)
		node = nodes[node].parent;
	return nodes[node].next_sibling;
}

call_node_ids call_tree_outline(const struct call_tree *tree, uint64_t least)
{
	call_node_ids ids = {0};
	bool is_shown = true;

	for (uint32_t id = CALL_ROOT; (id = call_tree_next(tree, id, is_shown));) {
		is_shown = tree->nodes.items[id].total[0] >= least;
		if (is_shown)
			vec_push(&ids, id);
	}
	return ids;
}

void call_tree_free(struct call_tree *tree)
{
	vec_foreach (node, &tree->nodes)
		report_frame_free(&node->frame);
	vec_free(&tree->nodes);
	dict_free(&tree->by_name);
}
