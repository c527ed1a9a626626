/* How a region is counted and timed: some lines, or an inlined copy of a function. Freestanding.
 * Include it after agent/pairing.h, whose macros it uses.
 *
 * A region has no return address of its own, and the stack pointer may move inside it. So its frame
 * is keyed by the stack pointer that its function was entered with, and by a tag that tells it from
 * the other regions there. */
#pragma once

enum {
	REGION_TAG_BITS = 14
};

#define REGION_KEY (UINT64_C(1) << (CHAIN_SHIFT + REGION_TAG_BITS))

/* Makes the place as it would be at the function's entry. `sp` is the stack pointer now, and `sum`
 * that of the site's operand. */
ALWAYS_INLINE void region_locate(struct place *at, uint64_t sp, uint64_t sum)
{
	if (at->site->kind == SITE_REGION_COUNT)
		return;
	uint64_t base = at->site->operand.load ? place_peek(at, sum) : sum;
	uint64_t entry_sp = base - stack_argument_place(0, 0);

	at->key += entry_sp - sp;
	at->return_address = place_peek(at, return_address_place(entry_sp));
}

ALWAYS_INLINE uint64_t region_key(const struct place *at)
{
	return at->key | REGION_KEY | (at->site->tag % (1U << REGION_TAG_BITS)) << CHAIN_SHIFT;
}

ALWAYS_INLINE void region_count(const struct place *at)
{
	struct arena_figures *figures = figures_of(at, at->site->function);

	if (figures)
		figures->calls++;
}

/* `site` is the offset of at->site. */
ALWAYS_INLINE void region_enter(struct place *at, uint32_t site)
{
	at->key = region_key(at);
	struct frame *frame = open_call(at, site);

	if (frame)
		start_call(at, frame, at->site->function);
}

/* The frame that an exit ends, or NULL if the region was not entered. */
ALWAYS_INLINE struct frame *region_frame(const struct place *at)
{
	struct frame *frame = place_find_frame(at, region_key(at));

	return frame && is_live(at, frame) &&
	                       place_site(at, frame->site)->function == at->site->function
	               ? frame
	               : NULL;
}

/* A region that was handed over earlier, and that an exception then skipped, has left its mark. */
ALWAYS_INLINE bool chain_goes_on(const struct place *at, const struct frame *first)
{
	return is_live(at, first) &&
	       (!first->tail_target || first->tail_target == tail_mark(at->site->start) ||
	        place_site(at, first->site)->kind == SITE_ENTRY);
}

/* A region that ends in a tail call joins its function's chain, which the last return closes. */
ALWAYS_INLINE void region_hand_over(const struct place *at, const struct frame *frame)
{
	struct frame *first = place_claim_frame(at, at->key), *heir = first;

	if (first && !chain_goes_on(at, first))
		first->chain = first->tail_target = 0;
	else if (first && first->chain >= CHAIN_LIMIT)
		heir = NULL;
	else if (first && (heir = place_claim_frame(at, chain_key(at->key, first->chain + 1U))))
		first->chain++;
	if (!heir) {
		arena_count_loss(place_arena(at), LOSS_FRAMES);
		return;
	}
	first->range = (uint32_t)at->site->start;
	heir->started_ticks = frame->started_ticks;
	heir->ledger = frame->ledger;
	heir->outer_ns = frame->outer_ns;
	heir->figures = 0;
	heir->site = frame->site;
	heir->tid = frame->tid;
	heir->generation = frame->generation;
	heir->return_address = at->return_address;
}

/* For every kind of site but SITE_REGION_ENTER. */
ALWAYS_INLINE void region_pass(struct place *at, uint64_t now, call_listener *listener)
{
	if (at->site->kind == SITE_REGION_COUNT) {
		region_count(at);
		return;
	}
	struct frame *frame = region_frame(at);

	if (!frame)
		return;
	if (at->site->kind == SITE_REGION_LEAVE)
		close_chain(at, frame, now, false, listener);
	else if (at->site->kind == SITE_REGION_HAND_OVER)
		region_hand_over(at, frame);
	frame->return_address = 0;
}
