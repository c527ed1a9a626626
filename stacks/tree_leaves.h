/* The stacks of a tree that have a runtime's frames. Return addresses do not decide those frames,
 * so each such stack is kept whole, in a leaf under the node for its return addresses. Private to
 * stacks/tree.c. */
#pragma once
#include "base/dict.h"
#include "stacks/tree.h"

/* A number that is the same for stacks with the same runtime frames. The agent can work it out too
 * if the runtime has a chain. Otherwise it counts up through `contents`. */
uint64_t tree_leaf_hash(const struct stack_copy *copy, const struct stack *stack,
                        const struct frame_chain *chain, struct dict *contents);

/* A copy of the stack that has no layout. tree_leaf_free accepts NULL. */
struct stack *tree_leaf_make(const struct stack *stack);
void tree_leaf_free(struct stack *leaf);

/* Makes a copy of a leaf, or of any stack, as the editor wants it shown. The caller frees it. */
struct stack tree_leaf_edit(const struct stack *leaf, struct layout *layout,
                            stack_tree_editor *edit, void *context, uint64_t origin);
