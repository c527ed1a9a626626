/* Opening and closing frames, and adding a call to its thread's figures. */
#pragma once
#include "agent/frames.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Where a probe fired. */
struct place {
	struct slot *slot;
	const struct site *site;
	uint64_t key;
	uint64_t return_address;
	struct ledger *ledger; /* the thread's, or the goroutine's */
};

#pragma GCC visibility push(hidden)
/* Zeroed memory for an offset that is still 0. NULL, and a loss, if the arena is full. */
void *calls_allocate(struct arena_thread *block, uint32_t *offset, uint32_t size);
struct frame *calls_chain(struct frame *first);
void calls_save_arguments(const struct frame *frame, const struct saved *saved);
#pragma GCC visibility pop

ALWAYS_INLINE void *follow_offset(struct arena_thread *block, uint32_t *offset, uint32_t size)
{
	uint32_t value = *offset;

	return likely(value) ? arena_at(&agent_config.arena, value)
	                     : calls_allocate(block, offset, size);
}

ALWAYS_INLINE struct arena_figures *figures_of(struct arena_thread *block, uint32_t function)
{
	uint32_t *leaf = follow_offset(block, &block->leaves[function / FUNCTIONS_PER_LEAF],
	                               FUNCTIONS_PER_LEAF * sizeof(uint32_t));

	return leaf ? follow_offset(block, &leaf[function % FUNCTIONS_PER_LEAF],
	                            sizeof(struct arena_figures))
	            : NULL;
}

ALWAYS_INLINE bool is_live(const struct frame *frame, uint64_t return_address)
{
	return frame->return_address == return_address && return_address &&
	       frame->generation == (uint16_t)agent_config.generation;
}

/* The first frame of the chain that an exit belongs to, or NULL. */
ALWAYS_INLINE struct frame *chain_at_exit(const struct place *at)
{
	struct frame *first = frame_find(at->key);

	if (first && is_live(first, at->return_address) && chain_takes_exit(first, at->site))
		return first;
	return NULL;
}

ALWAYS_INLINE void open_call(const struct place *at, const struct saved *saved)
{
	const struct site *site = at->site;
	struct frame *first = frame_claim(at->key), *frame = first;
	struct arena_figures *figures =
	        site->function ? figures_of(at->slot->block, site->function) : NULL;

	if (figures)
		figures->calls++;
	at->ledger->overhead_ticks += agent_config.costs.timed_ticks;
	if (likely(first)) {
		if (unlikely(first->tail_target == tail_mark(site->address)) &&
		    is_live(first, at->return_address))
			frame = calls_chain(first);
		else
			first->chain = 0;
	}
	if (unlikely(!frame)) {
		arena_count_loss(&agent_config.arena, LOSS_FRAMES);
		return;
	}
	first->tail_target = 0;
	first->range = (uint32_t)site->start;
	frame->site = saved_site(saved);
	frame->figures = figures && site_is_plain_entry(site)
	                         ? (uint32_t)((char *)figures - (char *)agent_config.arena.header)
	                         : 0;
	frame->tid = at->slot->tid;
	frame->generation = (uint16_t)agent_config.generation;
	frame->ledger.overhead_ticks = at->ledger->overhead_ticks;
	frame->ledger.self_ns = at->ledger->self_ns;
	if (unlikely(site->flags & SITE_ARGUMENTS))
		calls_save_arguments(frame, saved);
	frame->started_ticks = read_clock();
	frame->return_address = at->return_address;
}

/* A coroutine that changed threads began under another ledger. */
ALWAYS_INLINE bool same_ledger(const struct place *at, const struct frame *frame)
{
	return likely(frame->tid == at->slot->tid) || (at->key & GOROUTINE_KEY);
}

ALWAYS_INLINE uint64_t call_duration_ns(const struct place *at, const struct frame *frame,
                                        uint64_t now)
{
	int64_t ticks = (int64_t)(now - frame->started_ticks - agent_config.costs.inner_ticks);

	if (same_ledger(at, frame))
		ticks -= (int64_t)(at->ledger->overhead_ticks - frame->ledger.overhead_ticks);
	return ticks > 0 ? ticks_to_ns((uint64_t)ticks) : 0;
}

ALWAYS_INLINE bool call_is_slow(const struct site *entry, uint64_t ns)
{
	if (likely(!(entry->flags & SITE_ARGUMENTS)) || !entry->function)
		return false;
	uint64_t thresholds = agent_config.arena.header->roots[CONSUMER_TIMING];
	const uint64_t *threshold =
	        arena_at(&agent_config.arena, thresholds + entry->function * sizeof(uint64_t));

	return thresholds && *threshold && ns >= *threshold;
}

ALWAYS_INLINE void count_return(const struct place *at, const struct frame *frame,
                                uint32_t function, uint64_t ns)
{
	struct arena_thread *block = at->slot->block;
	uint64_t callees_ns =
	        same_ledger(at, frame) ? at->ledger->self_ns - frame->ledger.self_ns : 0;
	uint64_t self_ns = ns > callees_ns ? ns - callees_ns : 0;
	struct arena_figures *figures = figures_of(block, function);
	unsigned bucket = bucket_of(ns);
	uint64_t *row = figures ? follow_offset(block, &figures->rows[bucket / BUCKETS_PER_ROW],
	                                        BUCKETS_PER_ROW * sizeof(uint64_t))
	                        : NULL;

	at->ledger->self_ns += self_ns;
	if (likely(row))
		figures_add(figures, row, ns, self_ns);
}

/* The first word of a fresh stack may lie past its end. */
ALWAYS_INLINE uint64_t return_address_at(uint64_t sp)
{
	return likely(sp % PAGE_BYTES) || agent_can_read(sp) ? *(const uint64_t *)sp : 0;
}
