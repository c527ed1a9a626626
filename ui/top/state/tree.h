/* The Overview's call tree, which the flame graph shows too: the samples that it is made of, and
 * its cursor. It starts zeroed, and needs a tree_build before anything else. */
#pragma once
#include "report/call_tree.h"
#include "ui/top/state/threads.h"
#include "ui/top/terminal/input.h"

/* The values of a node. Every stack ends in a leaf that says what its thread was doing. */
enum weight {
	WEIGHT_WORK, /* all but the waits for work */
	WEIGHT_ALL,
	WEIGHT_RUNNING,
	WEIGHT_ORDER, /* what siblings are sorted by */
};

struct tree {
	/* Which samples count, and how. */
	char *focus; /* stacks begin at the function of this name; or NULL */
	pid_t tid;   /* or 0 for all */
	struct input filter;
	bool shows_idle;
	bool inverted; /* a node's children are its callers */

	struct call_tree calls;
	address_vec keys; /* by node; the same in every build */
	uint64_t hidden;  /* samples that were left out as idle */

	uint32_t cursor;     /* a node; CALL_ROOT only if there is no other */
	uint64_t wanted_key; /* the next build puts the cursor on this node, unless it is 0 */
	bool moved;          /* until the user has moved it, the cursor follows the hot spot */
};

struct tree_source {
	const struct samples *samples;
	const struct threads *threads;
	enum window window;
	bool keep_order;
};

void tree_build(struct tree *tree, const struct tree_source *source);
void tree_free(struct tree *tree);

static inline const struct call_node *tree_node(const struct tree *tree, uint32_t node)
{
	return &tree->calls.nodes.items[node];
}

/* Declares `child` as each function beneath a node in turn, the heaviest first. */
#define tree_foreach_child(child, tree, node)                                                      \
	for (uint32_t child = tree_skip_leaves(tree, tree_node(tree, node)->first_child); child;   \
	     child = tree_skip_leaves(tree, tree_node(tree, child)->next_sibling))
uint32_t tree_skip_leaves(const struct tree *tree, uint32_t node);

const struct report_frame *tree_selected(const struct tree *tree); /* NULL if it is empty */
void tree_select(struct tree *tree, uint32_t node);                /* ignores CALL_ROOT */
bool tree_leads_to(const struct tree *tree, uint32_t node, uint32_t descendant); /* or is it */

/* The samples in which the node's function is the innermost. */
uint64_t tree_self(const struct tree *tree, uint32_t node);

/* What the threads were doing in a node and beneath it, or with `only_self` in the node alone:
 * "running", or "70% blocked on pipe". The caller frees it. */
char *tree_describe(const struct tree *tree, uint32_t node, bool only_self);

/* As listing_search, through every node, shown or not. */
bool tree_search(struct tree *tree, const struct input *text, int direction, size_t skip);

/* The thread that has the most samples in the cursor's function; 0 if none is known. */
pid_t tree_main_thread(const struct tree *tree, const struct samples *samples, enum window window);

/* For the flame graph: to the caller, the heaviest callee, or the next node of the same depth that
 * has `least` samples or more. */
void tree_step(struct tree *tree, enum action action, uint64_t least);
