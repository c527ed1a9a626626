/* What the two sides of agent/reading/unmaps.h share. */
#pragma once
#include "agent/reading/reader.h"
#include "agent/reading/unmaps.h"

#define TAG_MASK (UINT64_C(0xffff) << 48)
#define COUNT_MASK UINT64_C(0xffff) /* of marks, or of readers */
#define ONE_CHANGE (COUNT_MASK + 1)

enum {
	CHUNK_SETS = 64
};

/* A thread's. */
struct page_memory {
	struct known_chunk chunks[CHUNK_SETS][2];
	uint32_t rights; /* by protection keys, when those were found */
	uint64_t copies; /* what its reads have cost for want of hooks, in system calls */

	struct unmapping { /* its present system call */
		uint64_t tag;
		uint32_t first, count; /* the zones that it has marked */
		uint64_t fickle_size;  /* of what it is mapping */
	} call;
};

_Static_assert(sizeof(struct page_memory) <= THREAD_MEMORY_PART, "it must not reach the next part");

static inline uint64_t unmaps_tag(void)
{
	return (agent_config.unmap_round + agent_config.generation) << 48;
}

static inline bool may_be_fickle(uint64_t chunk)
{
	return __atomic_load_n(&agent_config.unmaps->surveyed_round, __ATOMIC_SEQ_CST) !=
	               agent_config.unmap_round ||
	       fickle_has(&agent_config.unmaps->survey.fickle, chunk) ||
	       fickle_has(&agent_config.unmaps->fickle, chunk);
}

static inline void go_blind(void)
{
	__atomic_store_n(&agent_config.unmaps->is_blind, 1, __ATOMIC_SEQ_CST);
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
