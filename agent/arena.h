/* The memory that one trace shares between the daemon and all its targets. Freestanding.
 *
 * It is mapped at a different address in each process, so it holds offsets and no pointers. Any
 * target can write anything in it at any time: whoever follows an offset goes through arena_at
 * or checks it, and bounds every loop. What must be trusted lives in the target's read-only
 * tables (agent/site.h) or its private memory (agent/local.h). */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "stats/bucket.h"

enum {
	ARENA_SLACK = 1 << 16, /* mapped past the end, so that arena_at needs no length */
	ARENA_ALIGNMENT = 64,
	FUNCTIONS_PER_LEAF = 256,
	FUNCTION_LEAVES = 1024,
	FUNCTION_LIMIT = FUNCTION_LEAVES * FUNCTIONS_PER_LEAF, /* ids are 1 up to this, excluded */
};

/* The analyses that have code in the agent. Each has a root in the arena and in every thread. */
enum consumer_kind {
	CONSUMER_ENGINE,
	CONSUMER_TIMING,
	CONSUMER_SCRIPT,
	CONSUMER_LOCKS,
	CONSUMER_KINDS,
};

/* Why an event was not recorded. */
enum loss {
	LOSS_THREADS, /* it came from a thread past the limit */
	LOSS_FRAMES,  /* no room to remember one more call in flight */
	LOSS_ARENA,   /* no room for a function's figures */
	LOSS_KINDS,
};

/* Running totals that a call subtracts from its own duration, by their growth while it lasted. */
struct ledger {
	uint64_t overhead_ticks; /* spent in probes and in stops */
	uint64_t self_ns;        /* of all the calls that have ended */
	uint64_t doubt_ticks;    /* that sonde may have cost besides; only the daemon adds to it */
};

/* What a hook adds to the ledger. */
struct probe_costs {
	uint32_t inner_ticks;   /* what an empty function would read as */
	uint32_t timed_ticks;   /* of a hook that reads the clock */
	uint32_t idle_ticks;    /* of one that does not */
	uint32_t doubt_percent; /* how far off the ledger's overhead may be */
};

/* A question to the daemon, while the thread waits on `state`. */
enum ask_state {
	ASK_NONE,
	ASK_POSED,
	ASK_ANSWERED,
	ASK_PARKED, /* the question is in the thread's slot: see agent/local.h */
};
struct arena_ask {
	uint32_t state;
	uint16_t consumer, question; /* an enum consumer_kind, and a number of that consumer's */
	uint64_t args[4];
	uint64_t registers; /* where the thread's struct registers is, in the target */
	uint64_t answer;
};

/* One thread's calls of one function. The number of returns is the sum of the buckets. */
struct arena_figures {
	uint64_t calls, total_ns, self_ns, max_ns;
	uint64_t inverted_min_ns; /* so that zeroed figures are empty */
	uint64_t outer_ns;        /* total_ns, less the calls inside others of the function */
	uint64_t removed_ticks, doubt_ticks; /* the ledger's growth during the calls */
	uint32_t rows[BUCKET_ROWS];          /* each a uint64_t[BUCKETS_PER_ROW], or 0 */
};

/* Written by one thread, so it needs no atomics. When that thread ends, the block goes to a later
 * one, with everything that hangs from it: see engine_each_block. */
struct arena_thread {
	struct ledger ledger;
	struct probe_costs costs; /* as the daemon has measured them in this thread */
	/* The offset of the bucket that the last return has yet to be added to, or 0. It is cleared
	 * before that is done, so read it after the buckets. */
	uint32_t uncounted;
	uint32_t leaves[FUNCTION_LEAVES]; /* each FUNCTIONS_PER_LEAF offsets of arena_figures */
	struct arena_ask ask;

	/* The parts of the ledger's overhead that hooks have timed themselves, and that stops took.
	 */
	uint64_t measured_ticks, stopped_ticks;
	uint64_t trapped_at_ticks; /* set by the daemon at an int3, for the probe to account for */
	uint64_t last_goroutine;   /* that a hook ran in, and the ledger after that hook */
	struct ledger at_last_goroutine;
	struct { /* of the slow call that the thread is asking about */
		uint64_t started_ticks, ended_ticks;
		uint32_t strings; /* the offset of its struct entry_strings, or 0 */
	} slow_call;
	uint32_t earlier_block;    /* the offset of the one that was made before, or 0 */
	uint32_t spare, spare_end; /* arena memory that the thread hands out to itself */
	uint32_t roots[CONSUMER_KINDS];
};

struct arena_header {
	uint32_t owner; /* a robust futex: the kernel marks it when the daemon dies */
	uint32_t roots[CONSUMER_KINDS];              /* for timing's, see agent/entry_strings.h */
	_Alignas(ARENA_ALIGNMENT) uint32_t doorbell; /* a futex, bumped after each question */
	uint64_t used;
	uint64_t lost[LOSS_KINDS];

	/* For a guardian whose daemon has died: see analyses/timing/salvage.h. */
	uint32_t newest_block, ended_block; /* offsets of struct arena_thread */
	uint32_t is_folding;                /* figures are on their way to the second */
};

/* One process's view of the arena. */
struct arena {
	struct arena_header *header;
	uint64_t mask; /* its size, a power of two, less 8: offsets are aligned to words */
};

/* Whatever the offset, the result has ARENA_SLACK mapped bytes after it. */
static inline void *arena_at(const struct arena *arena, uint64_t offset)
{
	return (char *)arena->header + (offset & arena->mask);
}

/* NULL unless the offset could be one that was handed out. */
static inline void *arena_follow(const struct arena *arena, uint32_t offset)
{
	if (offset < sizeof(struct arena_header) || offset > arena->mask)
		return NULL;
	return arena_at(arena, offset);
}

/* Zeroed memory that is never freed, or 0 if the arena is full. Pages cost nothing until used. */
static inline uint32_t arena_allocate(const struct arena *arena, uint64_t size)
{
	size = (size + ARENA_ALIGNMENT - 1) & -(uint64_t)ARENA_ALIGNMENT;
	if (size > arena->mask || arena->header->used > arena->mask - size)
		return 0;
	uint64_t offset = __atomic_fetch_add(&arena->header->used, size, __ATOMIC_RELAXED);

	if (offset < sizeof(struct arena_header) || offset > arena->mask - size)
		return 0;
	return (uint32_t)(offset & arena->mask);
}

static inline void arena_count_loss(const struct arena *arena, enum loss loss)
{
	__atomic_fetch_add(&arena->header->lost[loss], 1, __ATOMIC_RELAXED);
}
