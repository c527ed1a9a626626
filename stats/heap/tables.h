/* The heap analysis's memory in the arena, and its running totals. Freestanding.
 *
 * The targets keep the accounts themselves, and take no lock for that, so a thread that is stopped
 * or killed in a probe holds up no other. A target can write anything here: bound every index. */
#pragma once
#include "stats/heap/sampling.h"
#include "stats/stack_nodes.h"

enum {
	HEAP_THREAD_LIMIT = 1 << 14,
	HEAP_TALLY_LIMIT = 1 << 18,
	HEAP_MAPPING_LIMIT = 1 << 16,
	HEAP_SPACE_LIMIT = 1 << 16, /* a space is one program's addresses in one process */
	HEAP_COARSE_FILTER_BITS = 10,
	HEAP_FILTER_BITS = 16,
	HEAP_TIME_SHIFT = 20, /* a block's time is in units of about a millisecond */
};

enum heap_source {
	HEAP_FROM_ALLOCATOR,
	HEAP_FROM_MMAP,
	HEAP_FROM_BRK,
	HEAP_SOURCES
};

enum heap_loss {
	HEAP_LOST_BLOCKS,
	HEAP_LOST_MAPPINGS,
	HEAP_LOST_THREADS,
	HEAP_LOST_RESULTS,
	HEAP_LOSS_KINDS
};

/* The totals of one stack, thread and class of sizes. Allocations are in units of HEAP_ONE. Entry 0
 * takes the blocks for whose key there is no room. */
struct heap_tally {
	struct shared_key key; /* `narrow` is the thread's id, or 0 */
	uint64_t allocations, bytes;
	int64_t live_allocations, live_bytes;
	int64_t ended_bytes;          /* the part of live_bytes whose process has ended */
	int64_t at_peak, for_peak_of; /* see heap_tally_at_peak */
};

union heap_tally_key {
	uint64_t wide;
	struct {
		uint32_t stack;
		uint8_t source;     /* enum heap_source */
		uint8_t size_class; /* sizes from 2 to this power; 0 also has the size 0 */
		uint8_t is_used;
	};
};

/* A recorded block or mapping that is live. */
struct heap_block {
	uint64_t size;
	uint32_t tally;
	uint32_t born; /* since the trace began; it wraps after 52 days */
};

/* The outermost allocator call that a thread is in. */
struct heap_call {
	uint64_t sp; /* 0 if there is none */
	uint64_t return_address, function;
	uint64_t size;
	uint64_t address; /* of the block to resize, or of where the new one's is stored */
	uint32_t probe;
	uint8_t has_old;          /* the block to resize was recorded, and is in `old` for now */
	uint8_t is_new_anonymous; /* for mmap: the result is to be recorded */
	struct heap_block old;
};

/* The daemon fills one in when a thread first needs it. */
struct heap_thread {
	_Alignas(CACHE_LINE) uint64_t owner; /* tells which thread, in which program */
	uint64_t distance;                   /* see heap_next_distance */
	uint64_t calls;
	struct heap_call call;
	uint64_t random, recorded;
	uint32_t space;
	int32_t tally_tid; /* 0 if it shares its tallies with other threads */
	struct stack_bounds stack_bounds;
};

struct heap_tables {
	/* Of allocators' blocks, in the processes that still run. */
	_Alignas(CACHE_LINE) int64_t held_bytes;
	int64_t peak_bytes;
	uint64_t peak_ns;

	_Alignas(CACHE_LINE) int64_t mapped_bytes; /* as held_bytes, of mappings */
	uint64_t lost[HEAP_LOSS_KINDS];
	uint32_t mappings_end; /* one more than the last index that was ever used */
	uint32_t steps_used;   /* see stats/heap/blocks.h */

	/* How many recorded blocks have an address with that hash. The first is small enough to
	 * stay in the processor's cache, and answers most frees while few blocks are recorded. */
	_Alignas(CACHE_LINE) uint16_t coarse_filter[1 << HEAP_COARSE_FILTER_BITS];
	uint16_t filter[1 << HEAP_FILTER_BITS];
	uint64_t breaks[HEAP_SPACE_LIMIT]; /* each space's program break, or 0 if it is not known */
	struct heap_thread threads[HEAP_THREAD_LIMIT];
	uint64_t mapped_ranges[HEAP_MAPPING_LIMIT]; /* see stats/heap/mappings.h */
	struct heap_mapping {
		uint32_t space, tally, born;
	} mappings[HEAP_MAPPING_LIMIT];
	SHARED_TABLE(struct heap_tally, HEAP_TALLY_LIMIT) tallies;
	struct stack_nodes stacks;
	_Alignas(CACHE_LINE) uint64_t block_keys[]; /* and after them, the blocks */
};

/* The tables, with what can be trusted about them. */
struct heap_accounts {
	struct heap_tables *tables;
	uint64_t sample_bytes;
	unsigned levels; /* see stats/heap/blocks.h */
};

#define HEAP_ADD(place, amount) __atomic_add_fetch(&(place), amount, __ATOMIC_RELAXED)

#define HEAP_EXCHANGE(place, expected, value)                                                      \
	__atomic_compare_exchange_n(&(place), &(__typeof__(place)){expected}, value, false,        \
	                            __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)

/* A target may keep changing a word, so an exchange is tried only so often. */
#define HEAP_TRIES 64

/* Makes a number at least `value`. */
#define HEAP_RAISE(place, value)                                                                   \
	do {                                                                                       \
		for (unsigned tries_ = 0; tries_ < HEAP_TRIES; tries_++) {                         \
			__typeof__(place) seen_ = LOAD(place);                                     \
			if (seen_ >= (value) || HEAP_EXCHANGE(place, seen_, value))                \
				break;                                                             \
		}                                                                                  \
	} while (0)

static inline uint8_t heap_size_class(uint64_t size)
{
	return (uint8_t)(63 - __builtin_clzll(size | 1));
}

/* What the tally held when the whole heap was at its peak. That is noted at the tally's first
 * change after each new peak, so that a new peak need not visit every tally. */
static inline int64_t heap_tally_at_peak(const struct heap_tally *tally, int64_t peak_bytes)
{
	return tally->for_peak_of == peak_bytes ? tally->at_peak
	                                        : (int64_t)((uint64_t)LOAD(tally->live_bytes) -
	                                                    (uint64_t)tally->ended_bytes);
}

/* Gives a tally that is about to change. */
static inline struct heap_tally *heap_tally_open(struct heap_tables *tables, uint32_t index)
{
	struct heap_tally *tally = shared_entry(tables->tallies, index);
	int64_t peak_bytes = LOAD(tables->peak_bytes);

	if (tally->for_peak_of != peak_bytes) {
		tally->at_peak = heap_tally_at_peak(tally, peak_bytes);
		tally->for_peak_of = peak_bytes;
	}
	return tally;
}

static inline void heap_count_allocation(struct heap_tables *tables, uint32_t index,
                                         struct heap_weight weight)
{
	struct heap_tally *tally = shared_entry(tables->tallies, index);

	if (tally->key.narrow) { /* only that thread allocates here */
		STORE(tally->allocations, tally->allocations + weight.allocations);
		STORE(tally->bytes, tally->bytes + weight.bytes);
		return;
	}
	HEAP_ADD(tally->allocations, weight.allocations);
	HEAP_ADD(tally->bytes, weight.bytes);
}

static inline void heap_count_live(struct heap_tables *tables, uint32_t index,
                                   struct heap_weight weight, uint64_t now_ns)
{
	struct heap_tally *tally = heap_tally_open(tables, index);

	HEAP_ADD(tally->live_allocations, weight.allocations);
	HEAP_ADD(tally->live_bytes, weight.bytes);
	int64_t held_bytes = HEAP_ADD(tables->held_bytes, weight.bytes);

	if (held_bytes <= LOAD(tables->peak_bytes))
		return;
	HEAP_RAISE(tables->peak_bytes, held_bytes);
	tables->peak_ns = now_ns;
}

static inline void heap_count_freed(const struct heap_accounts *accounts,
                                    const struct heap_block *block)
{
	struct heap_weight weight = heap_weight_of(block->size, accounts->sample_bytes);
	struct heap_tally *tally = heap_tally_open(accounts->tables, block->tally);

	HEAP_ADD(tally->live_allocations, -weight.allocations);
	HEAP_ADD(tally->live_bytes, -weight.bytes);
	HEAP_ADD(accounts->tables->held_bytes, -weight.bytes);
}
