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
	QUICK_TICKS_LIMIT = 1 << 30, /* a call that takes this long does not end on a quick path */
	FUNCTIONS_PER_LEAF = 256,
	FUNCTION_LEAVES = 1024,
	FUNCTION_LIMIT = FUNCTION_LEAVES * FUNCTIONS_PER_LEAF, /* ids are 1 up to this, excluded */
};

/* An open analysis is an instance. Its id is never used again, and the id modulo INSTANCE_SLOTS is
 * its slot in the arrays below, which a later instance may take over. Slot 0 is shared by those
 * that have no consumer, and so keep nothing there. */
enum {
	INSTANCE_SLOTS = 16,
	INSTANCE_ENGINE = 0, /* the id for the engine's own probes and questions */
};

/* One word that an instance keeps for a thread. Use thread_root and thread_set_root. */
struct thread_root {
	_Alignas(uint64_t) uint32_t value;
	uint32_t instance; /* the id of the one that wrote it */
};

/* Why an event was not recorded. */
enum loss {
	LOSS_THREADS,      /* it came from a thread past the limit */
	LOSS_FRAMES,       /* no room to remember one more call in flight */
	LOSS_ARENA,        /* no room for a function's figures */
	LOSS_PYTHON_DEPTH, /* a Python call was too deep for those inside it to be seen */
	LOSS_KINDS,
};

/* A thread's running totals. A call notes them at its entry, and at its return it is corrected by
 * how much they have grown. */
struct ledger {
	uint64_t overhead_ticks; /* spent in probes and in stops */
	uint64_t self_ns;        /* the self time of all the calls that have ended */
	uint64_t doubt_ticks;    /* that sonde may have cost on top; only the daemon adds to it */
};

/* What a hook adds to the ledger. */
struct probe_costs {
	uint32_t inner_ticks;   /* the duration that an empty function would show */
	uint32_t timed_ticks;   /* the cost of a hook that reads the clock */
	uint32_t idle_ticks;    /* the cost of one that does not */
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
	uint32_t instance; /* the id of the one that is to answer */
	uint16_t question; /* a number of that analysis's own */
	uint64_t args[4];
	uint64_t registers; /* where the thread's struct registers is, in the target */
	uint64_t answer;
};

/* What the hooks around system calls share with the daemon: see engine/concerns/hooked_calls.h. */
struct arena_system_call {
	uint64_t after; /* the end of the instruction, if a hook has reported the entry; else 0 */
	uint32_t number;
	uint8_t is_hooked;   /* the daemon sets it while the thread does not stop at its calls */
	uint8_t needed_stop; /* the role of the last hook, if it could not serve its call; else 0 */
	uint8_t is_crowded;  /* a listener's buffers are filling up, so the next call is to stop */
};

/* One thread's calls of one function. The number of returns is the sum of the buckets. */
struct arena_figures {
	uint64_t calls, total_ns, self_ns, max_ns;
	uint64_t inverted_min_ns;            /* ~min_ns, so that zeroed figures have no minimum */
	uint64_t outer_ns;                   /* total_ns without the recursive calls */
	uint64_t removed_ticks, doubt_ticks; /* the ledger's growth during the calls */
	uint32_t rows[BUCKET_ROWS];          /* each a uint64_t[BUCKETS_PER_ROW], or 0 */
};

/* Several instances can time calls at once, each with function ids of its own. So a function's
 * number in the agent is its id plus its instance's *lane*, a multiple of FUNCTION_LIMIT. The first
 * instance of a trace has the lane 0, which alone the quick paths serve. A later one has its own id
 * for a lane, and keeps one of these in its slot of each block. */
struct arena_lane {
	uint64_t self_ns; /* as in the ledger, for this instance's calls */
	uint32_t leaves[FUNCTION_LEAVES];
};

static inline uint32_t lane_of_instance(uint32_t instance)
{
	return instance * FUNCTION_LIMIT;
}

static inline uint32_t lane_of_function(uint32_t function)
{
	return function - function % FUNCTION_LIMIT;
}

static inline unsigned lane_slot(uint32_t function)
{
	return function / FUNCTION_LIMIT % INSTANCE_SLOTS;
}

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
	struct arena_system_call system_call;

	/* Two parts of the ledger's overhead: what hooks have timed, and what stops took. */
	uint64_t measured_ticks, stopped_ticks;
	uint64_t asked_ticks;      /* the part of the first that went in waiting for the daemon */
	uint64_t trapped_at_ticks; /* set by the daemon at a trap, for the hook to account for */
	uint64_t last_goroutine;   /* the key of the one that the last hook ran in */
	struct ledger at_last_goroutine; /* the thread's ledger after that hook */
	struct {                         /* of the slow call that the thread is asking about */
		uint64_t started_ticks, ended_ticks;
		uint32_t copies; /* the offset of its struct entry_copies, or 0 */
	} slow_call;
	uint32_t earlier_block;    /* the offset of the block made before this one, or 0 */
	uint32_t spare, spare_end; /* arena memory that the thread hands out to itself */
	uint32_t entry_copies;     /* the offset of an array of struct entry_copies, or 0 */
	struct thread_root roots[INSTANCE_SLOTS];
	uint32_t lanes[INSTANCE_SLOTS]; /* offsets of struct arena_lane, by lane_slot */
};

struct arena_header {
	uint32_t owner;              /* a robust futex: the kernel marks it when the daemon dies */
	uint32_t timing;             /* the id of the instance that has the lane 0, or 0 */
	uint32_t measures_consumers; /* an open analysis subtracts the ledger's overhead */
	uint32_t quick_margin_ticks; /* lowers QUICK_TICKS_LIMIT, for calls that may be slow */
	_Alignas(ARENA_ALIGNMENT) uint32_t doorbell; /* a futex, bumped after each question */
	uint64_t used;
	uint64_t lost[LOSS_KINDS];

	/* For a guardian whose daemon has died: see analyses/timing/salvage.h. */
	uint32_t newest_block, ended_block; /* offsets of struct arena_thread */
	uint32_t is_folding;                /* figures are being added to ended_block */

	/* The id in each slot, or 0. It is apart from the words that are written often. */
	_Alignas(ARENA_ALIGNMENT) uint32_t instances[INSTANCE_SLOTS];
	uint32_t slow_call_rules[INSTANCE_SLOTS]; /* offsets of struct slow_call_rules, by lane_slot
	                                           */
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

/* The id of the instance that times a function, or 0 if it has been closed. */
static inline uint32_t lane_instance(const struct arena *arena, uint32_t function)
{
	if (function < FUNCTION_LIMIT)
		return arena->header->timing;
	uint32_t id = arena->header->instances[lane_slot(function)];

	return lane_of_instance(id) == lane_of_function(function) ? id : 0;
}

/* For the daemon: a block's FUNCTION_LEAVES offsets in that lane, or NULL if it has none. */
static inline uint32_t *lane_leaves(const struct arena *arena, struct arena_thread *block,
                                    uint32_t lane)
{
	if (!lane)
		return block->leaves;
	struct arena_lane *own = arena_follow(
	        arena, __atomic_load_n(&block->lanes[lane_slot(lane)], __ATOMIC_ACQUIRE));

	return own ? own->leaves : NULL;
}

/* What the instance last stored for this thread, or 0. It never sees what an earlier instance left
 * in its slot. */
static inline uint32_t thread_root(const struct arena_thread *thread, uint32_t instance)
{
	struct thread_root root;

	__atomic_load(&thread->roots[instance % INSTANCE_SLOTS], &root, __ATOMIC_RELAXED);
	return root.instance == instance ? root.value : 0;
}

static inline void thread_set_root(struct arena_thread *thread, uint32_t instance, uint32_t value)
{
	struct thread_root root = {value, instance};

	__atomic_store(&thread->roots[instance % INSTANCE_SLOTS], &root, __ATOMIC_RELAXED);
}

static inline void arena_count_loss(const struct arena *arena, enum loss loss)
{
	__atomic_fetch_add(&arena->header->lost[loss], 1, __ATOMIC_RELAXED);
}
