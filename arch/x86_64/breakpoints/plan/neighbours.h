/* What the code around a unit can offer to its short jumps. */
#pragma once
#include "breakpoints/code/code_private.h"

/* Instructions of another unit that can be moved as one window, and that timing it never needs.
 * A jump takes their first five bytes, which leaves the next five for a pad. */
struct loan {
	uint64_t addr;
	uint32_t size;
	bool has_call, in_loop;
};

typedef VEC(struct loan) loan_vec;

/* Each appends what lies within `margin` bytes of the unit. The unit's own padding comes first. */
void neighbours_paddings(struct code *code, const struct body *body, uint64_t margin,
                         span_vec *out);
void neighbours_loans(struct code *code, const struct body *body, uint64_t margin, loan_vec *out);
