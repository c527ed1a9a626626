/* The lines that show a call tree. Real stacks are deeper than a screen is tall, so it opens the
 * heavy branches by itself, and folds long runs of calls that only pass the time on, until the
 * lines fit. What the user has opened or closed stays so. It starts zeroed. */
#pragma once
#include "ui/top/state/tree.h"

struct outline_line {
	uint32_t node;
	uint32_t last; /* of the nodes that the line stands for: `node`, unless it is a fold */
	unsigned depth;
	bool is_open; /* lines of callees follow */
	bool has_callees;
};

struct outline {
	VEC(struct outline_line) lines;
	size_t cursor, scroll, page;
	size_t level;       /* how much is left out */
	bool is_on_fold;    /* the tree's cursor is to stay folded */
	struct map choices; /* the user's, by the keys of nodes */
};

/* Call it whenever the tree has changed. With `keep_level`, it leaves out no more and no less than
 * it did before. */
void outline_lay_out(struct outline *outline, const struct tree *tree, bool keep_level);
void outline_free(struct outline *outline);

/* A motion, ACTION_EXPAND or ACTION_COLLAPSE. */
void outline_act(struct outline *outline, struct tree *tree, enum action action);
