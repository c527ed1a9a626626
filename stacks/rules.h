/* Derives the rules of stacks/rule.h. The port supplies this. Thread-safe. */
#pragma once
#include <stddef.h>

#include "stacks/rule.h"

struct image;
struct stack;

/* The rule from an address of an image up to *end, by .eh_frame or by Go's table. */
struct unwind_rule unwind_rule_at(struct image *img, uint64_t addr, uint64_t *end);

/* For code that has no tables: the step that the full unwinder took from a frame of a stack, as a
 * rule for that frame's address alone. It is unknown for other code. */
struct unwind_rule unwind_rule_taken(const struct stack *stack, size_t index);
