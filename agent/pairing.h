/* The rules by which exits are paired with entries and calls are counted. Freestanding. The agent
 * follows them, and so does the daemon for a target that cannot hold the agent. */
#pragma once
#include <stdbool.h>

#include "agent/local.h"
#include "agent/site.h"
#include "base/macros.h"

/* The key of a frame further down a chain of tail calls. */
static inline uint64_t chain_key(uint64_t key, unsigned link)
{
	return key | (uint64_t)link << CHAIN_SHIFT;
}

/* Whether an exit can end the live chain that has its stack pointer and return address. */
static inline bool chain_takes_exit(const struct frame *first, const struct site *exit)
{
	return first->range == (uint32_t)exit->start || first->tail_target ||
	       (exit->flags & SITE_FRAGMENT);
}

/* Whether an indirect jump to there leaves its function. */
static inline bool tail_leaves(const struct site *site, uint64_t target)
{
	return target && (target <= site->start || target >= site->end);
}

static inline uint32_t tail_mark(uint64_t target)
{
	return (uint32_t)target ? (uint32_t)target : 1;
}

/* Where a pair of an indirect tail jump and its target is in the table of known ones. Never 0. */
static inline uint64_t target_key(uint64_t site, uint64_t target)
{
	return ((site * UINT64_C(0x9e3779b97f4a7c15) ^ target) * UINT64_C(0xd6e8feb86659fd93) | 2) &
	       ~(uint64_t)TARGET_FOLLOWED;
}

static inline uint64_t target_place(uint64_t key, unsigned probe)
{
	return ((key >> 40) + probe) % TARGET_SLOTS;
}

/* What the daemon has said of an indirect tail jump's target: its key, or 0 if nothing yet. */
static inline uint64_t target_find(const uint64_t *targets, const struct site *site,
                                   uint64_t target)
{
	uint64_t key = target_key(site->address, target);

	for (unsigned probe = 0; probe < TARGET_PROBES; probe++) {
		uint64_t known = targets[target_place(key, probe)];

		if (!known || (known & ~(uint64_t)TARGET_FOLLOWED) == key)
			return known;
	}
	return key; /* no room to remember it, so it cannot be followed */
}

/* How much a ledger has grown. */
static inline struct ledger ledger_since(const struct ledger *now, const struct ledger *then)
{
	return (struct ledger){now->overhead_ticks - then->overhead_ticks,
	                       now->self_ns - then->self_ns, now->doubt_ticks - then->doubt_ticks};
}

static inline uint64_t time_less(uint64_t ns, uint64_t part_ns)
{
	return ns > part_ns ? ns - part_ns : 0;
}

/* A call that has ended. */
struct ended_call {
	uint64_t ns;
	uint64_t nested_ns;   /* the outer time of the same function's calls inside it */
	struct ledger inside; /* the ledger's growth while it lasted */
};

/* Counts a return, given the row that its duration's bucket is in. Returns its self time. */
static inline uint64_t figures_add(struct arena_figures *figures, uint64_t *row,
                                   const struct ended_call *call)
{
	uint64_t ns = call->ns, self_ns = time_less(ns, call->inside.self_ns);

	figures->total_ns += ns;
	figures->self_ns += self_ns;
	figures->outer_ns += time_less(ns, call->nested_ns);
	figures->removed_ticks += call->inside.overhead_ticks;
	figures->doubt_ticks += call->inside.doubt_ticks;
	if (unlikely(ns > figures->max_ns))
		figures->max_ns = ns;
	if (unlikely(~ns > figures->inverted_min_ns))
		figures->inverted_min_ns = ~ns;
	row[bucket_of(ns) % BUCKETS_PER_ROW]++;
	return self_ns;
}
