/* What the heap analysis in the daemon and its consumer agree on. Freestanding. */
#pragma once
#include "agent/stack_id.h"
#include "stats/heap/probe.h"

struct heap_constants {
	uint64_t start_ticks, sample_bytes;
	uint32_t tables; /* the offset of struct heap_tables in the arena */
	uint32_t levels;
};

/* With the thread's `owner`. The daemon fills in a struct heap_thread, and makes its index the
 * thread's root; or, if there is no room, makes the root HEAP_THREAD_LIMIT. */
enum {
	ASK_HEAP_THREAD = ASK_STACK + 1
};

/* The role of a stack at which an allocator maps memory for itself. */
enum {
	HEAP_ROLE_ALLOCATOR = 1
};
