/* The fast paths: plain timing and frameless sites. They run with only those registers saved that a
 * call may change, and hand anything else to agent/general.c. */
#include "agent/calls.h"

ALWAYS_INLINE uint8_t fire_return(struct slot *slot, const struct place *at, struct frame *frame)
{
	if (unlikely(frame->chain))
		return NEEDS_GENERAL;
	uint64_t now = slot->clocked ? slot->clock_ticks : read_clock();
	const struct site *entry = site_at(frame->site);
	uint64_t ns = call_duration_ns(at, frame, now);

	slot->clocked = false;
	if (unlikely(entry->consumer_count) || call_is_slow(entry, ns) ||
	    log_for_call(entry->function, ns))
		return NEEDS_GENERAL;
	if (unlikely(entry->flags & SITE_PYTHON) && !python_leave(at, frame, now, NULL))
		return NEEDS_GENERAL;
	frame->return_address = frame->tail_target = 0;
	if (likely(entry->function))
		count_return(at, frame, entry->function, ns);
	at->ledger->overhead_ticks += place_costs(at)->timed_ticks;
	return NEEDS_NOTHING;
}

/* It takes only the jumps that need no register, and whose target is known to be followed. */
static uint8_t fire_tail(const struct place *at, struct frame *first)
{
	const struct site *site = at->site;
	uint64_t target = site->operand.displacement;

	if (site->flags & SITE_INDIRECT) {
		if (site->operand.base != NO_REGISTER || site->operand.index != NO_REGISTER)
			return NEEDS_GENERAL;
		if (site->operand.load)
			target = agent_peek(target);
		if (!(target_find(agent_config.targets, site->address, target) & TARGET_FOLLOWED))
			return NEEDS_GENERAL;
	}
	first->tail_target = tail_mark(target);
	at->ledger->overhead_ticks += place_costs(at)->idle_ticks;
	return NEEDS_NOTHING;
}

/* It takes only the sites that need no register but the stack pointer. */
static APART uint8_t fire_region(struct slot *slot, const struct saved *saved,
                                 const struct site *site)
{
	struct place at;

	place_init(&at, NULL, slot, site, saved_sp(saved));
	region_locate(&at, saved_sp(saved), saved_sp(saved) + site->operand.displacement);
	if (site->kind == SITE_REGION_ENTER) {
		region_enter(&at, saved_site(saved));
		return NEEDS_NOTHING;
	}
	struct frame *frame = site->kind == SITE_REGION_LEAVE ? region_frame(&at) : NULL;

	if (frame)
		return fire_return(slot, &at, frame);
	region_pass(&at, 0, NULL);
	at.ledger->overhead_ticks += place_costs(&at)->idle_ticks;
	return NEEDS_NOTHING;
}

static APART uint8_t fire_timing(struct slot *slot, const struct saved *saved,
                                 const struct site *site)
{
	/* An instruction's hook is there only so that the thread can park. */
	if (unlikely(site->kind >= SITE_INSTRUCTION))
		return site_is_region(site) ? fire_region(slot, saved, site) : NEEDS_NOTHING;
	struct place at;

	place_init(&at, NULL, slot, site, saved_sp(saved));
	if (site->flags & SITE_PYTHON)
		return python_enter(slot, &at, saved, NULL, NULL) ? NEEDS_NOTHING : NEEDS_GENERAL;
	if (site->kind == SITE_ENTRY) {
		fire_entry(&at, saved, NULL);
		return NEEDS_NOTHING;
	}
	if (unlikely(slot->python.first_greenlet))
		return NEEDS_GENERAL;
	struct frame *first = chain_at_exit(&at);

	if (unlikely(!first)) {
		at.ledger->overhead_ticks += place_costs(&at)->idle_ticks;
		return NEEDS_NOTHING;
	}
	return likely(site->kind == SITE_RETURN) ? fire_return(slot, &at, first)
	                                         : fire_tail(&at, first);
}

/* Sites are read-only, so these switches need no case for another kind. */
#define CASE_ENTER(KIND, name)                                                                     \
	case CONSUMER_##KIND:                                                                      \
		return name##_enter_plainly(slot, saved, site);
#define CASE_RETURN(KIND, name)                                                                    \
	case CONSUMER_##KIND:                                                                      \
		return name##_return_plainly(slot, saved, site);
#define CASE_FIRE(KIND, name)                                                                      \
	case CONSUMER_##KIND:                                                                      \
		name##_fire(slot, saved, kept);                                                    \
		return;
#define DISPATCH(site, CASE)                                                                       \
	switch ((site)->consumers[0].wanted.kind) {                                                \
		CONSUMER_LIST(AS_NOTHING, CASE)                                                    \
	default:                                                                                   \
		__builtin_unreachable();                                                           \
	}

/* A return that also ends a call with a frame must take the general path. */
static APART uint8_t return_frameless(struct slot *slot, const struct saved *saved,
                                      const struct site *site)
{
	/* The mask tells the compiler that the key has no link, which shortens the hash. */
	const struct frame *frame = frame_find(saved_sp(saved) & (chain_key(0, 1) - 1));

	if (frame && frame->return_address)
		return NEEDS_GENERAL;
	DISPATCH(site, CASE_RETURN)
}

uint8_t agent_fire(struct slot *slot, struct saved *saved)
{
	const struct site *site = site_at(saved_site(saved));

	if (!(site->flags & SITE_GENERAL))
		return fire_timing(slot, saved, site);
	if (!(site->flags & SITE_FRAMELESS))
		return NEEDS_GENERAL;
	if (site->kind == SITE_RETURN)
		return return_frameless(slot, saved, site);
	DISPATCH(site, CASE_ENTER)
}

void agent_fire_frameless(struct slot *slot, const struct saved *saved, const struct kept *kept)
{
	DISPATCH(site_at(saved_site(saved)), CASE_FIRE)
}
