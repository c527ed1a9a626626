/* The accounts of the kernel's memory, as the daemon and the BPF programs both see them. */
#pragma once
#include "stats/heap/sampling.h"

enum {
	KERNEL_HEAP_TALLIES = 1 << 17,
	KERNEL_HEAP_CACHES = 1 << 10,
	KERNEL_HEAP_STACKS = 1 << 18,
	KERNEL_BUCKET_BLOCKS = 16,
	KERNEL_HEAP_TIME_SHIFT = 20,
	KERNEL_CACHE_NAME_SIZE = 32,
};

/* A cache is known by its address, but kmalloc's by their sizes, and pages by this number. */
#define KERNEL_CACHE_OF_PAGES 1

enum kernel_heap_loss {
	KERNEL_LOST_BLOCKS,
	KERNEL_LOST_SITES,
	KERNEL_HEAP_LOSSES
};

struct kernel_heap_settings {
	uint64_t sample_bytes, page_size, bucket_count;
	uint64_t slab_start, slab_end; /* the code that takes pages for the caches */
};

/* The blocks whose addresses have one hash. A free place has the address 0. */
struct kernel_heap_bucket {
	uint64_t addresses[KERNEL_BUCKET_BLOCKS];
	struct kernel_heap_block {
		uint32_t size, tally, born;
	} blocks[KERNEL_BUCKET_BLOCKS];
};

/* The fields are those of struct heap_tally. */
struct kernel_heap_tally {
	uint64_t allocations, bytes;
	int64_t live_allocations, live_bytes;
	int64_t at_peak, for_peak_of;
};

union kernel_heap_key {
	uint64_t wide;
	struct {
		uint64_t stack : 20, cache : 10, size_class : 6, tid : 27, is_used : 1;
	};
};

struct kernel_heap_tables {
	uint64_t start_ns; /* on the kernel's clock; no allocation is recorded while it is 0 */
	int64_t held_bytes, peak_bytes;
	uint64_t peak_ns, tallies_used;
	uint64_t lost[KERNEL_HEAP_LOSSES];
	uint64_t cache_keys[KERNEL_HEAP_CACHES], tally_keys[KERNEL_HEAP_TALLIES];
	char cache_names[KERNEL_HEAP_CACHES][KERNEL_CACHE_NAME_SIZE];
	struct kernel_heap_tally tallies[KERNEL_HEAP_TALLIES];
	uint8_t stack_uses[KERNEL_HEAP_STACKS]; /* whether a stack takes pages for a cache */
};
