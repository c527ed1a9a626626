/* What agent/pairing.h needs in order to run inside the target, and the rules for slow calls. */
#pragma once
#include "agent/entry_copies.h"
#include "agent/frames.h"
#include "stats/slow_log.h"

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

/* On a stack that has just been made, the return address may lie past the end of the mapping. That
 * is never so in Go, where any call may have this alignment and must not wait for the daemon. */
ALWAYS_INLINE uint64_t return_address_at(const struct site *site, uint64_t sp)
{
	uint64_t addr = return_address_place(sp);

	if (likely(addr % MIN_PAGE_BYTES))
		return *(const uint64_t *)addr;
	bool may_load = (site->flags & SITE_GOROUTINE) && agent_is_forbidden(FORBIDS_SIGPROCMASK);

	return may_load || agent_can_read(addr) ? agent_peek(addr) : 0;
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
	at->has_started = false;
	at->return_address = site->kind >= SITE_INSTRUCTION ? 0 : return_address_at(site, sp);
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
bool python_enter(struct slot *slot, struct place *at, const struct saved *saved,
                  const struct kept *kept, const struct hit *hit);
bool python_leave(const struct place *at, const struct frame *frame, uint64_t now,
                  const struct hit *hit);

/* As key_by_goroutine, for an entry or an exit of CPython's loop in a process with greenlets. */
uint64_t python_key_by_greenlet(struct slot *slot, struct place *at, const struct registers *regs);

static inline uint32_t python_greenlet_mark(uint64_t base_key)
{
	return (uint32_t)(base_key >> 16) | 1;
}

/* For the hook, once the daemon is dead: clears the interpreter's `eval_frame`. */
void python_let_go(uint64_t thread, const struct site *site);
#pragma GCC visibility pop

ALWAYS_INLINE void fire_entry(struct place *at, const struct saved *saved, const struct kept *kept)
{
	struct frame *frame = open_call(at, site_offset(at->site));

	if (unlikely(!frame))
		return;
	if (unlikely(at->site->flags & SITE_ARGUMENTS))
		entry_copies_save(at, frame, saved, kept);
	start_call(at, frame, at->site->function);
}

/* The offset of the struct slow_call_rules of the instance that times a function, or 0. */
ALWAYS_INLINE uint64_t slow_call_rules_of(uint32_t function)
{
	return function < FUNCTION_LIMIT || lane_instance(&agent_config.arena, function)
	               ? agent_config.arena.header->slow_call_rules[lane_slot(function)]
	               : 0;
}

ALWAYS_INLINE const struct slow_call_rule *slow_call_rule_of(uint32_t function)
{
	uint64_t rules = slow_call_rules_of(function), id = function % FUNCTION_LIMIT;

	return rules ? arena_at(&agent_config.arena, rules + id * sizeof(struct slow_call_rule))
	             : NULL;
}

/* NULL if the instance that timed the function has been closed. */
ALWAYS_INLINE const struct slow_log_rule *slow_log_rule(uint32_t function)
{
	uint64_t rules = slow_call_rules_of(function);

	return rules ? arena_at(&agent_config.arena,
	                        rules + offsetof(struct slow_call_rules, logging))
	             : NULL;
}

/* Whether the quick paths leave slow calls to the others, so that no function needs to avoid them.
 */
ALWAYS_INLINE bool any_call_may_be_slow(uint32_t function)
{
	const struct slow_log_rule *rule = slow_log_rule(function);

	return rule && rule->threshold_ns;
}

/* NULL unless the entry is of a function whose slow calls are wanted. */
ALWAYS_INLINE const struct slow_call_rule *slow_call_rule(const struct site *entry)
{
	if (!entry->function ||
	    likely(!(entry->flags & SITE_ARGUMENTS) && !any_call_may_be_slow(entry->function)))
		return NULL;
	return slow_call_rule_of(entry->function);
}

/* Asks the instance that times a function, or that has this lane. */
ALWAYS_INLINE uint64_t ask_timing(const struct hit *hit, uint32_t function, uint16_t question,
                                  const uint64_t args[4])
{
	uint32_t instance = lane_instance(&agent_config.arena, function);

	return instance ? agent_ask_instance(hit, instance, question, args) : 0;
}

/* Whether the thread is to wait while the daemon copies its stack. */
ALWAYS_INLINE bool call_is_slow(const struct site *entry, uint64_t ns)
{
	const struct slow_call_rule *rule = slow_call_rule(entry);

	return rule && rule->threshold_ns && ns >= rule->threshold_ns;
}

/* The offset of the log in which a call of that length is to be noted, or 0. */
ALWAYS_INLINE uint32_t log_for_call(uint32_t function, uint64_t ns)
{
	const struct slow_log_rule *rule = slow_log_rule(function);
	uint32_t log = rule ? rule->log : 0;

	if (likely(!log) || !function)
		return 0;
	uint64_t threshold_ns =
	        rule->threshold_ns
	                ?: slow_log_threshold_ns(arena_at(&agent_config.arena, log), function);

	return threshold_ns && ns >= threshold_ns ? log : 0;
}

/* Notes a call that has just ended in the log, if that is wanted. */
ALWAYS_INLINE void log_call(const struct hit *hit, struct slow_log_entry call)
{
	uint32_t log = log_for_call(call.function, call.duration_ns);

	if (likely(!log))
		return;
	call.ended_ticks = hit->ticks;
	call.pid = hit->pid;
	call.tid = hit->tid;
	struct slow_log *shared = arena_at(&agent_config.arena, log);
	uint64_t index = __atomic_fetch_add(&shared->count, 1, __ATOMIC_RELAXED);

	slow_log_write(arena_at(&agent_config.arena, log + slow_log_entry_at(index)), index, call);
}
