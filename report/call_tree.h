/* Weighted stacks, summed into a tree from the outermost frame down. It is plain data, and outlives
 * the stacks that it was made from. Use a tree from one thread at a time. */
#pragma once
#include "base/dict.h"
#include "report/kind.h"

enum {
	CALL_ROOT = 0 /* stands for all stacks. It is nobody's child, so as a link 0 means none */
};

/* A function, as it was reached by one path. Its calls from different lines share the node. */
struct call_node {
	struct report_frame frame; /* with the line that has most of its weight, if one has */
	bool is_leaf;              /* it is a weighted stack's `leaf`, such as "[futex]" */
	uint32_t depth;            /* 1 for an outermost frame */
	uint32_t parent, first_child, next_sibling;
	uint64_t self[STACK_VALUES], total[STACK_VALUES];
	uint64_t line_lead; /* by how much that line is ahead, in a running vote */
};

/* It starts zeroed, and then has no root yet. A node keeps its index, and comes after its parent.
 */
struct call_tree {
	VEC(struct call_node) nodes;
	struct dict by_name; /* the nodes but the root, by their names and parents */
};

typedef VEC(uint32_t) call_node_ids;

/* Adds the values along the stack's path, and returns the innermost node. A recursion has a node
 * for each of its levels. */
uint32_t call_tree_add(struct call_tree *tree, const struct weighted_stack *stack);

/* The tree of a report's stacks, sorted by the first value. It has a root even if there are none.
 */
struct call_tree call_tree_of(const struct report *report);

/* Links each node's children by their totals of that value, the heaviest first. Call it after
 * adding, and before following `first_child` or `next_sibling`. */
void call_tree_sort(struct call_tree *tree, size_t value);

/* The node that follows in an outline, or CALL_ROOT at the end; start at CALL_ROOT. Without
 * `descend`, what `node` calls is skipped. */
uint32_t call_tree_next(const struct call_tree *tree, uint32_t node, bool descend);

/* The nodes whose total of the first value is `least` or more, in that order, without the root. */
call_node_ids call_tree_outline(const struct call_tree *tree, uint64_t least);

void call_tree_free(struct call_tree *tree);
