/* Opening and closing frames, and adding a call to its thread's figures. */
#pragma once
#include "agent/entry_strings.h"
#include "agent/frames.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Where a probe fired. */
struct place {
	struct slot *slot;
	const struct site *site;
	uint64_t key;
	uint64_t return_address;
	struct ledger *ledger;  /* the thread's, or the goroutine's */
	uint64_t goroutine_key; /* of the frame that holds a goroutine's ledger, or 0 */
};

#pragma GCC visibility push(hidden)
/* Zeroed memory for an offset that is still 0. NULL, and a loss, if the arena is full. */
void *calls_allocate(struct arena_thread *block, uint32_t *offset, uint32_t size);
struct frame *calls_chain(struct frame *first);
void calls_save_arguments(const struct place *at, struct frame *frame, const struct saved *saved);

/* The first comes after the arguments are saved. The second gives the copies' offset, or 0. */
void entry_strings_copy(const struct place *at, struct frame *frame, uint64_t sp);
uint32_t entry_strings_of(const struct frame *frame);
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

ALWAYS_INLINE const struct probe_costs *costs_at(const struct place *at)
{
	return &at->slot->block->costs;
}

/* The running total of a function's outer time that a call is set against. A goroutine has its own,
 * in a frame that is never live, since it changes threads and shares them with others. */
ALWAYS_INLINE uint64_t *outer_total(const struct place *at, struct arena_figures *figures,
                                    uint32_t function)
{
	if (likely(!at->goroutine_key))
		return &figures->outer_ns;
	struct frame *holder = frame_claim(at->goroutine_key + 16 * (uint64_t)function + 1);

	return holder ? &holder->outer_ns : &figures->outer_ns;
}

ALWAYS_INLINE void open_call(const struct place *at, const struct saved *saved)
{
	const struct site *site = at->site;
	struct frame *first = frame_claim(at->key), *frame = first;
	struct arena_figures *figures =
	        site->function ? figures_of(at->slot->block, site->function) : NULL;

	if (figures)
		figures->calls++;
	at->ledger->overhead_ticks += costs_at(at)->timed_ticks;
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
	frame->outer_ns = figures ? *outer_total(at, figures, site->function) : 0;
	if (unlikely(site->flags & SITE_ARGUMENTS))
		calls_save_arguments(at, frame, saved);
	frame->ledger = *at->ledger;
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
	int64_t ticks = (int64_t)(now - frame->started_ticks - costs_at(at)->inner_ticks);

	if (same_ledger(at, frame))
		ticks -= (int64_t)(at->ledger->overhead_ticks - frame->ledger.overhead_ticks);
	return ticks > 0 ? ticks_to_ns((uint64_t)ticks) : 0;
}

/* NULL unless the entry is of a function whose slow calls are wanted. */
ALWAYS_INLINE const struct slow_call_rule *slow_call_rule(const struct site *entry)
{
	if (likely(!(entry->flags & SITE_ARGUMENTS)) || !entry->function)
		return NULL;
	uint64_t rules = agent_config.arena.header->roots[CONSUMER_TIMING];

	return rules ? arena_at(&agent_config.arena,
	                        rules + entry->function * sizeof(struct slow_call_rule))
	             : NULL;
}

ALWAYS_INLINE bool call_is_slow(const struct site *entry, uint64_t ns)
{
	const struct slow_call_rule *rule = slow_call_rule(entry);

	return rule && rule->threshold_ns && ns >= rule->threshold_ns;
}

ALWAYS_INLINE void count_return(const struct place *at, const struct frame *frame,
                                uint32_t function, uint64_t ns)
{
	struct arena_thread *block = at->slot->block;
	struct ended_call call = {.ns = ns};
	struct arena_figures *figures = figures_of(block, function);
	unsigned bucket = bucket_of(ns);
	uint64_t *row = figures ? follow_offset(block, &figures->rows[bucket / BUCKETS_PER_ROW],
	                                        BUCKETS_PER_ROW * sizeof(uint64_t))
	                        : NULL;

	if (unlikely(!row))
		return;
	if (same_ledger(at, frame)) {
		uint64_t *outer_ns = outer_total(at, figures, function);

		call.inside = ledger_since(at->ledger, &frame->ledger);
		call.nested_ns = time_less(*outer_ns, frame->outer_ns);
		if (outer_ns != &figures->outer_ns)
			*outer_ns += time_less(ns, call.nested_ns);
	}
	at->ledger->self_ns += figures_add(figures, row, &call);
}

/* The first word of a fresh stack may lie past its end. */
ALWAYS_INLINE uint64_t return_address_at(uint64_t sp)
{
	return likely(sp % PAGE_BYTES) || agent_can_read(sp) ? *(const uint64_t *)sp : 0;
}
