/* What agent/pairing.h needs in order to run inside the target, and the rules for slow calls. */
#pragma once
#include "agent/entry_copies.h"
#include "agent/frames.h"

#define place_find_frame(at, key) frame_find(key)
#define place_claim_frame(at, key) frame_claim(key)
#define place_peek(at, addr) agent_peek(addr)
#define place_site(at, offset) site_at(offset)
#define place_arena(at) (&agent_config.arena)
#define place_allocate(at, size) agent_allocate((at)->block, size)
#define place_costs(at) (&(at)->block->costs)
#define place_generation(at) ((uint16_t)agent_config.generation)
#define place_clock(at) read_clock()
#define place_ticks_to_ns(at, ticks) ticks_to_ns(ticks)
#include "agent/pairing.h"
#include "agent/regions.h"
#include "base/abi.h"

/* On a stack that has just been made, the return address may lie past the end of the mapping. */
ALWAYS_INLINE uint64_t return_address_at(uint64_t sp)
{
	uint64_t addr = return_address_place(sp);

	return likely(addr % MIN_PAGE_BYTES) || agent_can_read(addr) ? *(const uint64_t *)addr : 0;
}

ALWAYS_INLINE void place_init(struct place *at, void *context, const struct slot *slot,
                              const struct site *site, uint64_t sp)
{
	at->context = context;
	at->block = slot->block;
	at->tid = slot->tid;
	at->site = site;
	at->key = sp;
	at->ledger = &slot->block->ledger;
	at->goroutine_key = 0;
	at->return_address = site->kind >= SITE_INSTRUCTION ? 0 : return_address_at(sp);
}

#pragma GCC visibility push(hidden)
/* Saves the arguments of a call at its entry, and the memory that its slow-call rule asks for.
 * The fast paths have no `kept`. */
void entry_copies_save(const struct place *at, struct frame *frame, const struct saved *saved,
                       const struct kept *kept);

/* The offset of the frame's struct entry_copies, or 0 if it has none or has lost them. */
uint32_t entry_copies_of(const struct frame *frame);

/* These time Python functions, in agent/consumers/python.c. The first takes the place of
 * fire_entry. The second counts a call at its return, and its caller then closes the frame. With no
 * hit and no `kept`, each does nothing and returns false if it needs the general path. */
bool python_enter(struct slot *slot, const struct place *at, const struct saved *saved,
                  const struct kept *kept, const struct hit *hit);
bool python_leave(const struct place *at, const struct frame *frame, uint64_t now,
                  const struct hit *hit);

/* For the hook, once the daemon is dead: clears the interpreter's `eval_frame`. */
void python_let_go(uint64_t thread, const struct site *site);
#pragma GCC visibility pop

ALWAYS_INLINE void fire_entry(const struct place *at, const struct saved *saved,
                              const struct kept *kept)
{
	struct frame *frame = open_call(at, saved_site(saved));

	if (unlikely(!frame))
		return;
	if (unlikely(at->site->flags & SITE_ARGUMENTS))
		entry_copies_save(at, frame, saved, kept);
	start_call(at, frame);
}

/* NULL unless the entry is of a function whose slow calls are wanted. */
ALWAYS_INLINE const struct slow_call_rule *slow_call_rule(const struct site *entry)
{
	if (likely(!(entry->flags & SITE_ARGUMENTS)) || !entry->function)
		return NULL;
	uint64_t rules = agent_config.arena.header->slow_call_rules;

	return rules ? arena_at(&agent_config.arena,
	                        rules + entry->function * sizeof(struct slow_call_rule))
	             : NULL;
}

ALWAYS_INLINE bool call_is_slow(const struct site *entry, uint64_t ns)
{
	const struct slow_call_rule *rule = slow_call_rule(entry);

	return rule && rule->threshold_ns && ns >= rule->threshold_ns;
}
