/* The tree of stacks that the daemon writes in shared memory and the agent walks. Freestanding.
 * agent/stack_id.h says how it works, and stacks/tree.h is the daemon's side. */
#pragma once
#include "stats/frame_chain.h"
#include "stats/shared_table.h"

enum {
	STACK_NODE_LIMIT = 1 << 18,
	STACK_NODE_SLOTS = 4,
	STACK_TREE_DEPTH = 48,
	STACK_TREE_STEPS = 2 * STACK_TREE_DEPTH, /* a frame may have a node for its key too */
	STACK_TREE_REACH = 1 << 20,              /* how far up a stack a return address may be */
};

/* A node's index is the id of the stack that ends there. Its key is a return address and the node
 * of the frame inside that one. Each slot is a place, counted from the event's stack pointer, where
 * the next return address has been found before. */
struct stack_node {
	struct shared_key key;
	uint32_t slots[STACK_NODE_SLOTS]; /* one more than an offset; 0 after the last */
	uint8_t role;                     /* what the analysis has concluded from the stack */
	uint8_t varies; /* the stacks that end here differ in their runtime's frames */
};

struct stack_nodes {
	uint8_t is_full;
	SHARED_TABLE(struct stack_node, STACK_NODE_LIMIT) table;
};

/* What is known of a thread's stack. Zero it for a new thread. */
struct stack_bounds {
	uint64_t start, end, seal; /* a part that can be read */
	struct frame_chain chain;  /* the daemon fills this in when it is asked */
};

/* Stacks are kept apart by their origin, which is a number of the analysis's choice below this
 * flag. With the flag, the origin is the address of a probe in the middle of a function, and the
 * stack begins there. Without it, the stack begins with the caller of the probed function. */
#define STACK_AT_SITE (UINT64_C(1) << 62)

/* A root stands for an origin in a program. These give the two parts of its key. Two programs may
 * have code at the same address, so each has its own roots; a forked child shares its parent's. A
 * program also counts as another one once it has loaded a library where other code may have been.
 */
static inline uint64_t stack_root_wide(uint64_t origin)
{
	return origin | UINT64_C(1) << 63;
}

static inline uint32_t stack_root_narrow(uint64_t program)
{
	return (uint32_t)(program >> 32 ^ program) | UINT32_C(1) << 31;
}

/* Under a node that varies, each stack has a leaf. This gives the wide part of its key from a hash
 * of its runtime's frames. No return address has the top bit. */
static inline uint64_t stack_leaf_wide(uint64_t hash)
{
	return hash | UINT64_C(1) << 63;
}

/* A node's parent, from the narrow part of its key; 0 for a root. */
static inline uint32_t stack_node_parent(uint32_t narrow)
{
	return narrow >> 31 ? 0 : narrow;
}
