/* What the two sides of agent/reading/unmaps.h share. */
#pragma once
#include "agent/private.h"
#include "agent/reading/unmaps.h"

#define TAG_MASK (UINT64_C(0xffff) << 48)
#define COUNT_MASK UINT64_C(0xffff) /* of marks, or of readers */
#define ONE_CHANGE (COUNT_MASK + 1)
#define CHUNK_BYTES ((uint64_t)CHUNK_PAGES * MIN_PAGE_BYTES)

enum {
	CHUNK_SETS = 64
};

/* A thread's. */
struct page_memory {
	struct known_chunk {
		uint64_t key;      /* the chunk's number, with the tag */
		uint64_t zone;     /* its zone's word, when the pages were found readable */
		uint64_t readable; /* a bit for each page */
	} chunks[CHUNK_SETS][2];
	uint64_t checks; /* how often it has asked the kernel, for want of hooks */

	struct marks { /* those that its present system call has made */
		uint64_t tag;
		uint32_t first, count;
	} marks;
};

_Static_assert(sizeof(struct page_memory) <= THREAD_MEMORY_PART, "it must not reach the next part");

static inline uint64_t unmaps_tag(void)
{
	return (agent_config.unmap_round + agent_config.generation) << 48;
}

static inline uint64_t count_in(uint64_t word, uint64_t tag)
{
	return (word & TAG_MASK) == tag ? word & COUNT_MASK : 0;
}

/* Adds to a word. It never takes the count below 0, since another thread may have cleared it. */
static inline void add_to(uint64_t *word, uint64_t tag, int step, uint64_t changes)
{
	uint64_t seen = __atomic_load_n(word, __ATOMIC_RELAXED), wanted;

	do {
		uint64_t count = count_in(seen, tag);

		if (step < 0 && !count)
			return;
		wanted = tag | ((seen + changes) & ~TAG_MASK & ~COUNT_MASK) |
		         ((count + (uint64_t)step) & COUNT_MASK);
	} while (!__atomic_compare_exchange_n(word, &seen, wanted, false, __ATOMIC_SEQ_CST,
	                                      __ATOMIC_RELAXED));
}
