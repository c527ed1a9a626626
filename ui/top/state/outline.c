#include "ui/top/state/outline.h"

#include "base/macros.h"

/* From the fullest outline to the barest. */
static const struct level {
	double share;    /* of all the work, which a node needs to be shown */
	size_t tip, own; /* the frames that stay unfolded: a branch's last, and the program's own */
} levels[] = {
        {0.01, 8, 12}, {0.02, 6, 6}, {0.03, 5, 3}, {0.05, 4, 2},
        {0.08, 4, 2},  {0.12, 3, 1}, {0.2, 2, 1},  {0.2, 1, 1},
};

#define CHAIN_SHARE 0.85 /* a callee with this much of its caller's time continues a chain */
#define IDLE_SHARE 0.1   /* of all the time, which a wait for work needs to be shown */
#define RUNNING_SHARE                                                                              \
	0.2 /* a node with this much of the running is shown, however much is blocked */

enum {
	RUNNING_SAMPLES_LEAST = 10,
	SAMPLES_LEAST = 3, /* once there are enough, a node with fewer is only noise */
	ENOUGH_SAMPLES = 50,
	IDLE_TIP = 2,
	LIBRARY_TIP = 3, /* where the program's own frames tell the story */
	SPARE_LINES = 3, /* a fuller outline must leave these, so that levels do not alternate */
};

enum choice {
	CHOICE_NONE,
	CHOICE_OPEN, /* every callee is shown */
	CHOICE_CLOSED,
	CHOICE_UNFOLDED,
};

struct layout {
	struct outline *outline;
	const struct tree *tree;
	const struct level *level;
	bool is_trial; /* the user's choices and the cursor are ignored */
};

static enum choice choice_of(const struct layout *layout, uint32_t node)
{
	if (layout->is_trial)
		return CHOICE_NONE;
	return (uintptr_t)map_get(&layout->outline->choices, layout->tree->keys.items[node]);
}

static double part_of(const struct tree *tree, uint32_t node, uint32_t whole, enum weight weight)
{
	return (double)tree_node(tree, node)->total[weight] /
	       (double)MAX_OF(tree_node(tree, whole)->total[weight], 1);
}

static bool is_shown(const struct layout *layout, uint32_t id)
{
	const struct tree *tree = layout->tree;
	const struct call_node *node = tree_node(tree, id);
	enum choice choice = choice_of(layout, node->parent);
	double share = layout->level->share;

	if (choice == CHOICE_OPEN || (!layout->is_trial && tree_leads_to(tree, id, tree->cursor)))
		return true;
	if (choice == CHOICE_CLOSED ||
	    (node->total[WEIGHT_ALL] < SAMPLES_LEAST &&
	     tree_node(tree, CALL_ROOT)->total[WEIGHT_ALL] >= ENOUGH_SAMPLES))
		return false;
	/* An inverted tree is a ranking of the innermost functions first of all. */
	if (tree->inverted && node->depth == 1)
		share /= 4;
	return part_of(tree, id, CALL_ROOT, WEIGHT_WORK) >= share ||
	       part_of(tree, id, CALL_ROOT, WEIGHT_ALL) >= MAX_OF(2 * share, IDLE_SHARE) ||
	       (part_of(tree, id, CALL_ROOT, WEIGHT_RUNNING) >= MAX_OF(4 * share, RUNNING_SHARE) &&
	        node->total[WEIGHT_RUNNING] >= RUNNING_SAMPLES_LEAST);
}

static call_node_ids shown_children(const struct layout *layout, uint32_t node)
{
	call_node_ids children = {0};

	tree_foreach_child (child, layout->tree, node)
		if (is_shown(layout, child))
			vec_push(&children, child);
	return children;
}

struct link {
	uint32_t node;
	bool is_kept;
};

typedef VEC(struct link) chain;

/* Follows the calls that pass nearly all of their time on. *children gets those of the last. */
static chain follow_chain(const struct layout *layout, uint32_t node, call_node_ids *children)
{
	chain links = {0};

	for (;; vec_free(children)) {
		vec_push(&links, (struct link){.node = node});
		*children = shown_children(layout, node);
		if (children->count != 1 ||
		    part_of(layout->tree, children->items[0], node, WEIGHT_ALL) < CHAIN_SHARE)
			return links;
		node = children->items[0];
	}
}

/* The frames nearest to where the time is spent stay, and so do the program's own nearest to it. */
static void choose_kept(const struct layout *layout, chain *links, bool is_tip)
{
	const struct tree *tree = layout->tree;
	const struct call_node *first = tree_node(tree, links->items[0].node);
	bool is_idle = first->total[WEIGHT_WORK] < first->total[WEIGHT_ALL] / 20;
	size_t own = is_idle ? 1 : layout->level->own, tip = 1;

	if (tree->inverted ? first->depth == 1 : is_tip)
		tip = is_idle ? MIN_OF(IDLE_TIP, layout->level->tip) : layout->level->tip;
	for (uint32_t id = vec_last(links)->node; id; id = tree_node(tree, id)->parent)
		if (frame_is_own(&tree_node(tree, id)->frame))
			tip = MIN_OF(tip, LIBRARY_TIP);
	for (size_t i = 0; i < links->count; i++) {
		struct link *link = &links->items[tree->inverted ? i : links->count - 1 - i];
		const struct report_frame *frame = &tree_node(tree, link->node)->frame;
		bool is_own = own && frame_is_own(frame);
		bool is_cursor = !layout->is_trial && !layout->outline->is_on_fold &&
		                 link->node == tree->cursor;
		bool is_near = tip && (!i || frame_is_telling(frame));

		own -= is_own;
		tip -= is_near;
		link->is_kept = is_near || is_own || is_cursor || choice_of(layout, link->node) ||
		                (tree->focus && tree_node(tree, link->node)->depth == 1);
	}
	vec_last(links)->is_kept |= !is_tip;
}

static void add_branch(const struct layout *layout, uint32_t node, unsigned depth)
{
	call_node_ids children;
	chain links = follow_chain(layout, node, &children);

	choose_kept(layout, &links, !children.count);
	for (size_t i = 0, last; i < links.count; i = last + 1) {
		for (last = i; !links.items[i].is_kept && last + 1 < links.count &&
		               !links.items[last + 1].is_kept;)
			last++;

		uint32_t end = links.items[last].node;

		vec_push(&layout->outline->lines,
		         (struct outline_line){
		                 .node = links.items[i].node,
		                 .last = end,
		                 .depth = depth++,
		                 .is_open = last + 1 < links.count || children.count,
		                 .has_callees = tree_skip_leaves(
		                         layout->tree, tree_node(layout->tree, end)->first_child)});
	}
	vec_free(&links);
	vec_foreach (child, &children)
		add_branch(layout, *child, depth);
	vec_free(&children);
}

static size_t lay_out(struct outline *outline, const struct tree *tree, bool is_trial)
{
	struct layout layout = {outline, tree, &levels[outline->level], is_trial};
	call_node_ids roots = shown_children(&layout, CALL_ROOT);

	outline->lines.count = 0;
	vec_foreach (root, &roots)
		add_branch(&layout, *root, 0);
	vec_free(&roots);
	return outline->lines.count;
}

static void choose_level(struct outline *outline, const struct tree *tree)
{
	size_t before = outline->level;

	for (outline->level = 0; outline->level + 1 < ARRAY_SIZE(levels); outline->level++)
		if (lay_out(outline, tree, true) + (outline->level < before ? SPARE_LINES : 0) <=
		    outline->page)
			return;
}

void outline_lay_out(struct outline *outline, const struct tree *tree, bool keep_level)
{
	outline->is_on_fold &= tree->moved;
	if (!keep_level)
		choose_level(outline, tree);
	lay_out(outline, tree, false);
	outline->cursor = 0;
	for (size_t i = 0; i < outline->lines.count; i++)
		if (tree_leads_to(tree, outline->lines.items[i].node, tree->cursor))
			outline->cursor = i;
}

void outline_free(struct outline *outline)
{
	vec_free(&outline->lines);
	map_free(&outline->choices);
}

static void choose(struct outline *outline, const struct tree *tree, uint32_t node,
                   enum choice choice)
{
	map_put(&outline->choices, tree->keys.items[node], (void *)(uintptr_t)choice);
}

static void go_to(struct outline *outline, struct tree *tree, size_t index)
{
	const struct outline_line *line = &outline->lines.items[index];

	outline->is_on_fold = line->last != line->node;
	tree_select(tree, line->node);
}

void outline_act(struct outline *outline, struct tree *tree, enum action action)
{
	outline_lay_out(outline, tree, true);
	if (!outline->lines.count)
		return;

	size_t at = outline->cursor;
	struct outline_line line = outline->lines.items[at];

	if (keys_is_motion(action)) {
		at = keys_move(action, at, outline->lines.count, outline->page);
	} else if (action == ACTION_EXPAND && line.last != line.node) {
		for (uint32_t node = line.last; node >= line.node;
		     node = tree_node(tree, node)->parent)
			choose(outline, tree, node, CHOICE_UNFOLDED);
	} else if (action == ACTION_EXPAND || line.is_open) {
		choose(outline, tree, line.node,
		       action == ACTION_EXPAND ? CHOICE_OPEN : CHOICE_CLOSED);
	} else {
		while (line.depth && outline->lines.items[at].depth >= line.depth)
			at--;
	}
	go_to(outline, tree, at);
	outline_lay_out(outline, tree, true);
}
