/* A call tree as indented text. */
#pragma once
#include "report/call_tree.h"
#include "report/text/page.h"

/* Appends a node's figures, which must be as wide as their titles. */
typedef void outline_figures(struct buffer *out, uint32_t node, const void *context);

/* Adds a line for each node that has a fair part of the tree's first value, and says which part. */
void page_outline(const struct page *page, const struct call_tree *tree, const char *titles,
                  outline_figures *figures, const void *context);

/* The tree of a report's stacks, with their shares of its first value. */
void page_call_tree(const struct page *page, const struct report *report);

/* An amount of one of a legend's values: "1,200", "3.50ms" or "12.0MiB". */
struct text_number amount_of(struct stack_value_type type, uint64_t amount);
