/* The fast path: plain timing, with only the registers that a call may change saved. */
#include "agent/calls.h"

void *calls_allocate(struct arena_thread *block, uint32_t *offset, uint32_t size)
{
	uint32_t fresh = agent_allocate(block, size);

	if (!fresh) {
		arena_count_loss(&agent_config.arena, LOSS_ARENA);
		return NULL;
	}
	*offset = fresh;
	return arena_at(&agent_config.arena, fresh);
}

struct frame *calls_chain(struct frame *first)
{
	struct frame *frame = first->chain < CHAIN_LIMIT
	                              ? frame_claim(chain_key(first->key, first->chain + 1U))
	                              : NULL;

	if (frame)
		first->chain++;
	return frame;
}

void calls_save_arguments(const struct place *at, struct frame *frame, const struct saved *saved)
{
	struct saved_arguments *arguments = frame_arguments(frame);
	const uint64_t *stack = (const uint64_t *)saved_sp(saved);
	uint64_t last = (uintptr_t)&stack[SAVED_STACK_ARGUMENTS];
	bool readable = last / PAGE_BYTES == (uintptr_t)saved / PAGE_BYTES ||
	                (last / PAGE_BYTES == (uintptr_t)stack / PAGE_BYTES &&
	                 (uintptr_t)stack % PAGE_BYTES) ||
	                agent_can_read(last);

	machine_save_arguments(saved, arguments);
	for (unsigned i = 0; i < SAVED_STACK_ARGUMENTS; i++)
		arguments->stack[i] = readable ? stack[i + 1] : 0;
	entry_strings_copy(at, frame, saved_sp(saved));
}

ALWAYS_INLINE uint8_t fire_return(const struct place *at, struct frame *frame)
{
	if (unlikely(frame->chain))
		return NEEDS_GENERAL;
	uint64_t now = at->slot->clocked ? at->slot->clock_ticks : read_clock();
	const struct site *entry = site_at(frame->site);
	uint64_t ns = call_duration_ns(at, frame, now);

	at->slot->clocked = false;
	if (unlikely(entry->consumer_count) || call_is_slow(entry, ns))
		return NEEDS_GENERAL;
	frame->return_address = frame->tail_target = 0;
	if (likely(entry->function))
		count_return(at, frame, entry->function, ns);
	at->ledger->overhead_ticks += costs_at(at)->timed_ticks;
	return NEEDS_NOTHING;
}

static uint8_t fire_tail(const struct place *at, struct frame *first)
{
	const struct site *site = at->site;
	uint64_t target = site->operand.displacement;

	if (site->flags & SITE_INDIRECT) {
		if (site->operand.base != NO_REGISTER || site->operand.index != NO_REGISTER)
			return NEEDS_GENERAL;
		if (site->operand.load)
			target = agent_peek(target);
		if (!(target_find(agent_config.targets, site, target) & TARGET_FOLLOWED))
			return NEEDS_GENERAL;
	}
	first->tail_target = tail_mark(target);
	at->ledger->overhead_ticks += costs_at(at)->idle_ticks;
	return NEEDS_NOTHING;
}

static APART uint8_t fire_timing(struct slot *slot, const struct saved *saved,
                                 const struct site *site)
{
	if (unlikely(site->kind == SITE_INSTRUCTION))
		return NEEDS_NOTHING; /* only there to let the daemon in */
	uint64_t sp = saved_sp(saved);
	struct place at = {slot, site, sp, return_address_at(sp), &slot->block->ledger, 0};

	if (site->kind == SITE_ENTRY) {
		open_call(&at, saved);
		return NEEDS_NOTHING;
	}
	struct frame *first = chain_at_exit(&at);

	if (unlikely(!first)) {
		at.ledger->overhead_ticks += costs_at(&at)->idle_ticks;
		return NEEDS_NOTHING;
	}
	return likely(site->kind == SITE_RETURN) ? fire_return(&at, first) : fire_tail(&at, first);
}

/* Locks are taken too often for the general path, unless a return also ends a timed call. */
static APART uint8_t fire_lock_return(struct slot *slot, const struct saved *saved)
{
	const struct frame *frame = frame_find(saved_sp(saved));

	return frame && frame->return_address ? NEEDS_GENERAL : locks_return_plainly(slot, saved);
}

uint8_t agent_fire(struct slot *slot, struct saved *saved)
{
	const struct site *site = site_at(saved_site(saved));

	if (!(site->flags & SITE_GENERAL))
		return fire_timing(slot, saved, site);
	if (!(site->flags & SITE_LOCKS))
		return NEEDS_GENERAL;
	return site->kind == SITE_RETURN ? fire_lock_return(slot, saved)
	                                 : locks_enter_plainly(slot, saved, site);
}
