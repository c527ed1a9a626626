/* The fast paths: plain timing and frameless sites. They run with only those registers saved that a
 * call may change, and hand anything else to agent/general.c. */
#include "agent/calls.h"

/* Whether the end of a call that took at most this long needs no more than counting. */
ALWAYS_INLINE bool ends_quietly(const struct site *entry, uint64_t ns)
{
	return likely(!entry->consumer_count) && !call_is_slow(entry, ns) &&
	       !log_for_call(entry->function, ns);
}

/* The return that ends several calls: after tail calls, or where several instances time one. */
static APART uint8_t return_from_chain(struct slot *slot, const struct site *site, uint64_t sp,
                                       struct frame *first)
{
	uint64_t now = read_clock(), longest_ns = ticks_to_ns(now - first->started_ticks);
	unsigned links = MIN_OF(first->chain, (unsigned)CHAIN_LIMIT);
	struct place at;

	for (unsigned link = 0; link <= links; link++) {
		const struct frame *frame = link ? frame_find(chain_key(first->key, link)) : first;
		const struct site *entry = frame ? site_at(frame->site) : NULL;

		if (!entry || (entry->flags & SITE_PYTHON) || !ends_quietly(entry, longest_ns))
			return NEEDS_GENERAL;
	}
	place_init(&at, NULL, slot, site, sp);
	close_chain(&at, first, now, false, NULL);
	at.ledger->overhead_ticks +=
	        place_costs(&at)->timed_ticks + links * place_costs(&at)->idle_ticks;
	return NEEDS_NOTHING;
}

ALWAYS_INLINE uint8_t fire_return(struct slot *slot, const struct place *at, struct frame *frame)
{
	if (unlikely(frame->chain))
		return at->site->kind == SITE_RETURN
		               ? return_from_chain(slot, at->site, at->key, frame)
		               : NEEDS_GENERAL;
	uint64_t now = slot->clocked ? slot->clock_ticks : read_clock();
	const struct site *entry = site_at(frame->site);
	uint64_t ns = call_duration_ns(at, frame, now);

	slot->clocked = false;
	if (!ends_quietly(entry, ns))
		return NEEDS_GENERAL;
	if (unlikely(entry->flags & SITE_PYTHON) && !python_leave(at, frame, now, NULL))
		return NEEDS_GENERAL;
	frame->return_address = frame->tail_target = 0;
	if (likely(entry->function))
		count_return(at, frame, entry->function, ns);
	at->ledger->overhead_ticks += place_costs(at)->timed_ticks;
	return NEEDS_NOTHING;
}

/* Adds a register of an operand to *sum. False if it is not among those that are saved. */
static bool add_register(const struct saved *saved, uint8_t number, uint8_t shift, uint64_t *sum)
{
	const uint64_t *value = number == NO_REGISTER ? NULL : saved_register(saved, number);

	if (value)
		*sum += *value << shift;
	return value || number == NO_REGISTER;
}

/* It takes only the jumps that stay in their function, or whose target is known to be followed. */
static uint8_t fire_tail(const struct place *at, const struct saved *saved, struct frame *first)
{
	const struct site *site = at->site;
	const struct site_operand *operand = &site->operand;
	uint64_t target = operand->displacement;
	bool leaves = true;

	if (site->flags & SITE_INDIRECT) {
		if (!add_register(saved, operand->base, 0, &target) ||
		    !add_register(saved, operand->index, operand->shift, &target))
			return NEEDS_GENERAL;
		if (operand->load)
			target = machine_load(target).word;
		leaves = target <= site->start || target >= site->end;
		if (leaves &&
		    !(target_find(agent_config.targets, site->address, target) & TARGET_FOLLOWED))
			return NEEDS_GENERAL;
	}
	if (leaves)
		first->tail_target = tail_mark(target);
	at->ledger->overhead_ticks += place_costs(at)->idle_ticks;
	return NEEDS_NOTHING;
}

/* Opens the frames of the other instances that time this call, and then that of the site's own. */
static APART uint8_t enter_with_twins(struct slot *slot, const struct saved *saved,
                                      const struct site *site)
{
	struct place at;

	place_init(&at, NULL, slot, site, saved_sp(saved));
	do {
		at.site = at.site->twin ? site_at((uint32_t)at.site->twin) : site;
		fire_entry(&at, saved, NULL);
	} while (at.site != site);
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
	if (site->kind == SITE_ENTRY && unlikely(site->twin))
		return enter_with_twins(slot, saved, site);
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
	                                         : fire_tail(&at, saved, first);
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

__attribute__((hot)) uint8_t agent_fire(struct slot *slot, struct saved *saved)
{
	const struct site *site = site_at(saved_site(saved));

	if (!(site->flags & SITE_GENERAL))
		return fire_timing(slot, saved, site);
	if (!(site->flags & SITE_FRAMELESS))
		return site->flags & SITE_CALL_HOOK ? system_calls_pass_plainly(slot, saved, site)
		                                    : NEEDS_GENERAL;
	if (site->kind == SITE_RETURN)
		return return_frameless(slot, saved, site);
	DISPATCH(site, CASE_ENTER)
}

void agent_fire_frameless(struct slot *slot, const struct saved *saved, const struct kept *kept)
{
	DISPATCH(site_at(saved_site(saved)), CASE_FIRE)
}
