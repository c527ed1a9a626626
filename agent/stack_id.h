/* Tells which stack a thread is on, inside the target, in some tens of nanoseconds.
 *
 * The daemon unwinds each stack once, and notes in a tree where its return addresses were. From
 * then on, the agent reads only those few words. Any consumer can use this: its analysis keeps a
 * struct stack_nodes in the arena and a struct stack_bounds for each thread, and answers ASK_STACK
 * with stacks/tree.h.
 *
 * Return addresses do not decide an interpreter's frames. For such a stack the agent also hashes
 * the runtime's own list of frames or, if there is none, asks each time. */
#pragma once
#include "stats/stack_nodes.h"

struct hit;

/* The question about a new stack. A consumer numbers its own questions after this one. */
enum {
	ASK_STACK
};

/* The id of the stack, or 0 if it is not known. `sp` is the stack pointer at the probed function's
 * entry or, if the origin has STACK_AT_SITE, at the probe. */
uint32_t agent_stack_id(const struct hit *hit, struct stack_nodes *nodes,
                        struct stack_bounds *bounds, uint64_t sp, uint64_t origin);
