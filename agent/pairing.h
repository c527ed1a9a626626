/* The one rule by which an exit is paired with its entry and the call is counted. Freestanding.
 *
 * An entry opens a frame under a key, which is its stack pointer. An exit with the same key and the
 * same return address closes that frame. A tail jump does not: it leaves a mark, and if the next
 * entry under that key is the jump's target, its frame is chained to the first. The return at the
 * end then closes the whole chain.
 *
 * The code is compiled into the agent (agent/calls.h), and into the daemon for targets that cannot
 * hold the agent. The port's assembly does the same for the plainest calls.
 *
 * So that the agent pays nothing for the sharing, the file that includes this first defines these
 * macros, where `at` is a struct place:
 *   place_find_frame(at, key)    the frame with that key, live or not; NULL if there never was one
 *   place_claim_frame(at, key)   the same, but it makes one; NULL if there is no room
 *   place_peek(at, addr)         a word of the target's memory; 0 if it cannot be read
 *   place_site(at, offset)       the site that a frame names
 *   place_arena(at), place_allocate(at, size)      as arena_allocate
 *   place_clock(at), place_ticks_to_ns(at, ticks)
 *   place_costs(at)              the struct probe_costs that a probe adds to the ledger
 *   place_generation(at)         see struct frame */
#pragma once
#include <stdbool.h>

#include "agent/local.h"
#include "agent/site.h"
#include "base/macros.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Where a probe fired, and in which thread. */
struct place {
	void *context; /* for the callbacks, and for the macros above */
	struct arena_thread *block;
	int32_t tid;
	const struct site *site;
	uint64_t key;
	uint64_t return_address;
	struct ledger *ledger;  /* the thread's, or the goroutine's */
	uint64_t goroutine_key; /* of the frame that holds a goroutine's ledger, or 0 */
	bool has_started;       /* a frame here, to which that of the site's twin is chained */
};

/* ---- Figures ---- */

static inline uint64_t time_less(uint64_t ns, uint64_t part_ns)
{
	return ns > part_ns ? ns - part_ns : 0;
}

/* How much a ledger has grown. */
static inline struct ledger ledger_since(const struct ledger *now, const struct ledger *then)
{
	return (struct ledger){now->overhead_ticks - then->overhead_ticks,
	                       now->self_ns - then->self_ns, now->doubt_ticks - then->doubt_ticks};
}

/* What an offset leads to. If it is still 0, zeroed memory is allocated for it. Counts a loss and
 * returns NULL if the arena is full. */
ALWAYS_INLINE void *follow_offset(const struct place *at, uint32_t *offset, uint32_t size)
{
	uint32_t value = *offset;

	if (unlikely(!value) && !(*offset = value = place_allocate(at, size))) {
		arena_count_loss(place_arena(at), LOSS_ARENA);
		return NULL;
	}
	return arena_at(place_arena(at), value);
}

/* For a lane other than the first. NULL if there is no room, or the instance has been closed: a
 * call may outlast it, and must not count for the next in its slot. */
ALWAYS_INLINE struct arena_lane *lane_here(const struct place *at, uint32_t function)
{
	return lane_instance(place_arena(at), function)
	               ? follow_offset(at, &at->block->lanes[lane_slot(function)],
	                               sizeof(struct arena_lane))
	               : NULL;
}

ALWAYS_INLINE struct arena_figures *figures_of(const struct place *at, uint32_t function)
{
	uint32_t *leaves = at->block->leaves;

	if (unlikely(function >= FUNCTION_LIMIT)) {
		struct arena_lane *lane = lane_here(at, function);

		if (!lane)
			return NULL;
		leaves = lane->leaves;
	}
	uint32_t *leaf = follow_offset(at, &leaves[function / FUNCTIONS_PER_LEAF % FUNCTION_LEAVES],
	                               FUNCTIONS_PER_LEAF * sizeof(uint32_t));

	return leaf ? follow_offset(at, &leaf[function % FUNCTIONS_PER_LEAF],
	                            sizeof(struct arena_figures))
	            : NULL;
}

/* A goroutine changes threads and shares them with others, so it keeps its own running totals, each
 * in a frame that is never live. Returns the thread's total if there is no such frame. */
ALWAYS_INLINE uint64_t *own_total(const struct place *at, uint64_t *threads, uint32_t function)
{
	if (likely(!at->goroutine_key))
		return threads;
	struct frame *own = place_claim_frame(at, at->goroutine_key + 16 * (uint64_t)function + 1);

	return own ? &own->outer_ns : threads;
}

/* The running total of a function's outer time, whose growth during a call is the time of the
 * recursive calls inside it. */
ALWAYS_INLINE uint64_t *outer_total(const struct place *at, struct arena_figures *figures,
                                    uint32_t function)
{
	return own_total(at, &figures->outer_ns, function);
}

/* The running total of self time in a function's lane, or NULL. What another instance times is no
 * part of it. */
ALWAYS_INLINE uint64_t *self_total(const struct place *at, uint32_t function)
{
	if (likely(function < FUNCTION_LIMIT))
		return &at->ledger->self_ns;
	struct arena_lane *lane = lane_here(at, function);

	return lane ? own_total(at, &lane->self_ns, lane_of_function(function)) : NULL;
}

/* False for a coroutine that has changed threads, since its call began under another ledger. */
ALWAYS_INLINE bool same_ledger(const struct place *at, const struct frame *frame)
{
	return likely(frame->tid == at->tid) || at->goroutine_key;
}

ALWAYS_INLINE uint64_t call_duration_ns(const struct place *at, const struct frame *frame,
                                        uint64_t now)
{
	int64_t ticks = (int64_t)(now - frame->started_ticks - place_costs(at)->inner_ticks);

	if (same_ledger(at, frame))
		ticks -= (int64_t)(at->ledger->overhead_ticks - frame->ledger.overhead_ticks);
	return ticks > 0 ? place_ticks_to_ns(at, (uint64_t)ticks) : 0;
}

ALWAYS_INLINE void count_return(const struct place *at, const struct frame *frame,
                                uint32_t function, uint64_t ns)
{
	struct arena_figures *figures = figures_of(at, function);
	unsigned bucket = bucket_of(ns);
	uint64_t *row = figures ? follow_offset(at, &figures->rows[bucket / BUCKETS_PER_ROW],
	                                        BUCKETS_PER_ROW * sizeof(uint64_t))
	                        : NULL;
	struct ledger inside = {0};
	uint64_t outer_ns = ns, *selves = self_total(at, function);

	if (unlikely(!row || !selves))
		return;
	if (same_ledger(at, frame)) {
		uint64_t *total = outer_total(at, figures, function);

		inside = ledger_since(at->ledger, &frame->ledger);
		inside.self_ns = *selves - frame->ledger.self_ns;
		outer_ns = time_less(ns, time_less(*total, frame->outer_ns));
		if (total != &figures->outer_ns)
			*total += outer_ns;
	}
	uint64_t self_ns = time_less(ns, inside.self_ns);

	figures->total_ns += ns;
	figures->self_ns += self_ns;
	figures->outer_ns += outer_ns;
	figures->removed_ticks += inside.overhead_ticks;
	figures->doubt_ticks += inside.doubt_ticks;
	if (unlikely(ns > figures->max_ns))
		figures->max_ns = ns;
	if (unlikely(~ns > figures->inverted_min_ns))
		figures->inverted_min_ns = ~ns;
	row[bucket % BUCKETS_PER_ROW]++;
	*selves += self_ns;
}

/* ---- Keys ---- */

/* The key of a frame further down a chain of tail calls. */
static inline uint64_t chain_key(uint64_t key, unsigned link)
{
	return key | (uint64_t)link << CHAIN_SHIFT;
}

static inline uint64_t goroutine_base_key(uint64_t goroutine)
{
	uint64_t hash = goroutine * UINT64_C(0x9e3779b97f4a7c15) >> 17 | UINT64_C(1) << 47;

	return GOROUTINE_KEY | ALIGN_DOWN(hash, 16);
}

/* Go moves its stacks, so there the key is made from the goroutine and the distance from the top of
 * its stack. Returns the key for the distance 0, which no call has; or 0 if there is no goroutine.
 */
ALWAYS_INLINE uint64_t key_by_goroutine(struct place *at, const struct registers *regs)
{
	uint64_t goroutine = registers_goroutine(regs);
	uint64_t top = goroutine ? place_peek(at, goroutine + sizeof(uint64_t)) : 0;
	uint64_t base = goroutine_base_key(goroutine), depth = top - registers_sp(regs);

	if (!depth || depth > UINT32_MAX)
		return 0;
	at->key = base - depth;
	return base;
}

/* ---- Entries ---- */

/* What a tail jump leaves in its chain's first frame. Never 0. */
static inline uint32_t tail_mark(uint64_t target)
{
	return (uint32_t)target ? (uint32_t)target : 1;
}

ALWAYS_INLINE bool is_live(const struct place *at, const struct frame *frame)
{
	return frame->return_address == at->return_address && at->return_address &&
	       frame->generation == place_generation(at);
}

/* Whether an entry is only a function going on in its own part, by a call or by a jump. */
static inline bool continues_call(const struct place *at)
{
	const struct site *entry = at->site;

	if (likely(!(entry->flags & SITE_PART)))
		return false;
	const struct frame *first = place_find_frame(at, at->key);
	bool has_jumped =
	        first && is_live(at, first) && first->tail_target == tail_mark(entry->address);

	for (unsigned i = 0; i < SITE_HEADS && entry->heads[i].size; i++) {
		uint64_t start = entry->address + (uint64_t)(int64_t)entry->heads[i].offset;

		if (at->return_address - start - 1 < entry->heads[i].size ||
		    (has_jumped && first->range == (uint32_t)start))
			return true;
	}
	return false;
}

/* Counts a call and returns its frame, for start_call. Counts a loss and returns NULL if there is
 * no room. `site` is the offset of at->site. */
ALWAYS_INLINE struct frame *open_call(const struct place *at, uint32_t site)
{
	const struct site *entry = at->site;
	struct frame *first = place_claim_frame(at, at->key), *frame = first;
	struct arena_figures *figures = entry->function ? figures_of(at, entry->function) : NULL;

	if (figures)
		figures->calls++;
	at->ledger->overhead_ticks += place_costs(at)->timed_ticks;
	if (likely(first)) {
		if (likely(first->tail_target != tail_mark(entry->address) && !at->has_started) ||
		    !is_live(at, first))
			first->chain = 0;
		else if (first->chain >= CHAIN_LIMIT)
			frame = NULL;
		else if ((frame = place_claim_frame(at, chain_key(at->key, first->chain + 1U))))
			first->chain++;
	}
	if (unlikely(!frame)) {
		arena_count_loss(place_arena(at), LOSS_FRAMES);
		return NULL;
	}
	first->tail_target = 0;
	first->range = (uint32_t)entry->start;
	frame->site = site;
	frame->figures = figures && site_is_plain_entry(entry)
	                         ? (uint32_t)((char *)figures - (char *)place_arena(at)->header)
	                         : 0;
	frame->tid = at->tid;
	frame->generation = place_generation(at);
	frame->outer_ns = figures ? *outer_total(at, figures, entry->function) : 0;
	return frame;
}

/* Starts the call's clock and makes its frame live. This is the last thing that an entry does. */
ALWAYS_INLINE void start_call(struct place *at, struct frame *frame, uint32_t function)
{
	const uint64_t *selves = self_total(at, function);

	at->has_started = true;
	frame->ledger = *at->ledger;
	if (unlikely(function >= FUNCTION_LIMIT) && selves)
		frame->ledger.self_ns = *selves;
	frame->started_ticks = place_clock(at);
	frame->return_address = at->return_address;
}

/* ---- Exits ---- */

/* The first frame of the chain that an exit belongs to, or NULL. The exit must be in the function
 * that was entered last, in a split-off part, or come after a tail jump. */
ALWAYS_INLINE struct frame *chain_at_exit(const struct place *at)
{
	struct frame *first = place_find_frame(at, at->key);

	return first && is_live(at, first) &&
	                       (first->range == (uint32_t)at->site->start || first->tail_target ||
	                        (at->site->flags & SITE_FRAGMENT))
	               ? first
	               : NULL;
}

/* Is told of a call that has been counted; `ns` is 0 if its function is not timed. */
typedef void call_listener(struct place *at, const struct frame *frame, uint64_t ns,
                           bool by_its_own_return);

/* A twin's frame was opened first, but stands for the same call, and so gets the same duration. */
ALWAYS_INLINE void align_twin(const struct place *at, struct frame *frame,
                              const struct frame *inner)
{
	const struct site *entry = place_site(at, frame->site);

	(void)at;
	if (!inner || !(entry->flags & SITE_TWIN) ||
	    place_site(at, inner->site)->address != entry->address)
		return;
	frame->started_ticks = inner->started_ticks;
	frame->ledger.overhead_ticks = inner->ledger.overhead_ticks;
	frame->ledger.doubt_ticks = inner->ledger.doubt_ticks;
}

/* Ends every call of a chain, the innermost first. Only that one can end by its own return. The
 * listener may be NULL. */
ALWAYS_INLINE void close_chain(struct place *at, struct frame *first, uint64_t now,
                               bool by_its_own_return, call_listener *listener)
{
	const struct frame *inner = NULL;

	for (unsigned link = MIN_OF(first->chain, (unsigned)CHAIN_LIMIT) + 1; link--;
	     by_its_own_return = false) {
		struct frame *frame =
		        link ? place_find_frame(at, chain_key(first->key, link)) : first;
		uint64_t ns = 0;

		if (!frame || !frame->return_address)
			continue;
		uint32_t function = place_site(at, frame->site)->function;

		align_twin(at, frame, inner);
		inner = frame;
		frame->return_address = frame->tail_target = 0;
		if (function) {
			ns = call_duration_ns(at, frame, now);
			count_return(at, frame, function, ns);
		}
		if (listener)
			listener(at, frame, ns, by_its_own_return);
	}
}

/* Finds out whether the exits of an indirect jump's target are probed, or are about to be. */
typedef bool tail_judge(struct place *at, uint64_t target);

/* At a tail jump. False if the call cannot be followed, and the caller must close the chain now. */
ALWAYS_INLINE bool follow_tail(struct place *at, struct frame *first, const struct registers *regs,
                               tail_judge *is_followed)
{
	const struct site *site = at->site;
	uint64_t target = site->operand.displacement;

	if (site->flags & SITE_INDIRECT) {
		target = site_operand_sum(&site->operand, regs);
		if (site->operand.load)
			target = place_peek(at, target);
		if (!target || (target > site->start && target < site->end))
			return true; /* it stays in its function, as a switch does */
		if (!is_followed(at, target))
			return false;
	}
	first->tail_target = tail_mark(target);
	return true;
}
