/* What a probed function of an allocator does. Freestanding. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum heap_action {
	HEAP_ALLOCATE,        /* returns the block, or NULL */
	HEAP_ALLOCATE_INTO,   /* stores it where the block's argument points, and returns 0 */
	HEAP_RESIZE,          /* like realloc */
	HEAP_RESIZE_OR_FREE,  /* the same, but a failure frees the block */
	HEAP_RESIZE_IN_PLACE, /* returns the size that the block has afterwards */
	HEAP_FREE,

	/* Each of these stands for one function. */
	HEAP_MMAP,
	HEAP_MUNMAP,
	HEAP_MREMAP,
	HEAP_SBRK,
	HEAP_BRK,
};

enum {
	HEAP_ACTION_BITS = 4
};

/* A consumer's id. The fields that end in _at are the numbers of arguments, from 0. The port's
 * assembly knows that the low half is just the action for a function like malloc or free. */
union heap_probe {
	uint32_t id;
	struct {
		uint32_t action : HEAP_ACTION_BITS;
		uint32_t size_at : 3, count_at : 3, block_at : 3;
		uint32_t has_count : 1;
		uint32_t is_pooled : 1;       /* the user named the function */
		uint32_t jumps_to_memset : 1; /* its only indirect jump clears the new block */
		uint32_t name : 16;           /* for the daemon */
	};
};

static inline bool heap_needs_return(union heap_probe probe)
{
	return probe.action != HEAP_FREE && probe.action != HEAP_MUNMAP;
}
