/* What a port supplies for V8's frames. Each step changes the walk's registers to the caller's, or
 * fails and changes nothing. */
#pragma once
#include "stacks/runtime.h"
#include "stacks/runtimes/v8/arch_v8.h" /* V8_CODE_ALIGNMENT and V8_EXIT_SIZE */

/* Instructions that run before a function has made its frame, or after it has left it. */
struct v8_edge {
	uint64_t start, end;   /* the offsets of the first and of the last */
	unsigned return_place; /* the port's way to say where the return address is */
};

typedef VEC(struct v8_edge) v8_edge_vec; /* by offset */

uint64_t v8_frame_pointer(const struct runtime_walk *walk); /* 0 if it is not known */

bool v8_step_by_frame_pointer(struct runtime_walk *walk);

/* For code that has no frame of its own, and whose return address is in that slot. */
bool v8_step_through(struct runtime_walk *walk, uint64_t slot);

/* Appends the edges of optimised code. */
void v8_find_edges(const struct buffer *instructions, v8_edge_vec *out);
bool v8_step_at_edge(struct runtime_walk *walk, const struct v8_edge *edge);

/* While the interpreter runs that bytecode, the offset in its frame is out of date. This gives the
 * present one, in the same form, or else 0. */
uint64_t v8_running_offset(const struct runtime_walk *walk, uint64_t bytecode);
