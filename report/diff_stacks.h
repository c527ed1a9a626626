/* Compares the first value of two reports' weighted stacks, by function or as a call tree.
 *
 * Two runs differ in length and in sampling rate, so an amount is first divided by its report's
 * scale: all its samples, its work, or its runs. But a scale can move too, as when another function
 * gets slower and this one's share falls. So an amount that is as it was for each run, or for each
 * second if a target was still running, has not changed either. */
#pragma once
#include "report/call_tree.h"
#include "report/report_diff.h"

/* An `add_rows` for DIFF_OF_SHARES and DIFF_OF_AMOUNTS: a row for each owner of stacks. */
bool diff_add_function_rows(struct report_diff *diff, struct error *err);

struct diff_tree {
	struct call_tree calls;  /* of both reports; its first value adds up their scaled amounts */
	struct report_diff diff; /* a row for each node, at its index, by what passes through it */
};

/* Whether the reports have stacks that say enough for a tree. */
bool diff_has_tree(const struct report_diff *diff);

struct diff_tree diff_tree_of(const struct report_diff *diff);
void diff_tree_free(struct diff_tree *tree);
