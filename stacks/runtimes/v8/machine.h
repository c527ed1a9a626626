/* What a port supplies for V8's frames. Each step changes the walk's registers to the caller's, or
 * fails and changes nothing. */
#pragma once
#include "stacks/runtime.h"
#include "stacks/runtimes/v8/arch_v8.h" /* V8_CODE_ALIGNMENT and V8_EXIT_SIZE */

struct v8_code;
struct v8_heap;

uint64_t v8_frame_pointer(const struct runtime_walk *walk); /* 0 if it is not known */

bool v8_step_by_frame_pointer(struct runtime_walk *walk);

/* For code that has no frame of its own, and whose return address is in that slot. */
bool v8_step_through(struct runtime_walk *walk, uint64_t slot);

/* For compiled code that was interrupted before it had made its frame, or after it had left it. */
bool v8_step_outside_frame(struct runtime_walk *walk, struct v8_heap *heap,
                           const struct v8_code *code);

/* While the interpreter runs that bytecode, the offset in its frame is out of date. This gives the
 * present one, in the same form, or else 0. */
uint64_t v8_running_offset(const struct runtime_walk *walk, uint64_t bytecode);
