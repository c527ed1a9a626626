/* For BPF programs: the stacks of the current task. kernel/stacks/stacks.h is the daemon's side,
 * without which these give nothing. A library lists STACKS_EXPORTS among its exports.
 *
 * They may be called from any site: in interrupts, inside each other, and in the tracepoints of
 * locks and of the allocator. They need 4 levels of calls, or 5 for an id, and 224 bytes of BPF's
 * stack. */
#pragma once
#include "kernel/programs/stacks_send.h"

#define STACKS_ROUTINE static __noinline __attribute__((unused))
#define STACKS_EXPORTS EXPORT(stacks_on_mapping)

enum {
	STACKS_PROBES = 64,
	STACKS_TRACING_FRAMES_MAX = 16,
};

/* It is laid out as struct vm_stack. */
struct captured_stack {
	uint64_t space, count;
	uint64_t frames[];
};

KERNEL_MAP(stacks_ids, ARRAY, uint32_t, uint64_t, 1, BPF_F_MMAPABLE); /* places in the store */
KERNEL_MAP(stacks_store, ARRAY, uint32_t, uint64_t, 1, BPF_F_MMAPABLE);

/* Sorted. The kernel's own code is from each odd one to the next. Each lacks its highest bit. */
KERNEL_MAP(stacks_bounds, ARRAY, uint32_t, uint64_t, 1, BPF_F_MMAPABLE);

/* ---- Interning, in a hash table that is only ever added to ---- */

static long stacks_hash_word(uint32_t index, struct stacks_loop *loop)
{
	loop->work->hash = stacks_mix(loop->work->hash, *stacks_word(loop->work, index));
	return 0;
}

static long stacks_compare_word(uint32_t index, struct stacks_loop *loop)
{
	struct stacks_work *work = loop->work;
	const uint64_t *word = bpf_map_lookup_elem(&stacks_store, &(uint32_t){work->at + index});

	if (word && *word == *stacks_word(work, index))
		return 0;
	work->differs = true;
	return 1;
}

static long stacks_store_word(uint32_t index, struct stacks_loop *loop)
{
	struct stacks_work *work = loop->work;
	uint64_t *word = bpf_map_lookup_elem(&stacks_store, &(uint32_t){work->at + index});

	if (word)
		*word = *stacks_word(work, index);
	return 0;
}

/* Fills an empty slot, unless another processor is quicker. The words are stored first. Each new
 * process brings new stacks, so the end of the store is kept for those with no user frames. */
static __always_inline void stacks_fill(struct stacks_loop *loop, uint64_t *slot)
{
	struct stacks_state *state = FIRST_VALUE(stacks_state);
	struct stacks_work *work = loop->work;
	uint64_t room =
	        work->words[STACKS_AT_SPACE] ? STACKS_STORE_WORDS / 4 * 3 : STACKS_STORE_WORDS;

	if (!state || state->stored_words + work->count >= room)
		return;
	work->at = 1 + __sync_fetch_and_add(&state->stored_words, work->count);
	if (work->at + work->count > STACKS_STORE_WORDS)
		return;
	if (work->is_stuck)
		__sync_fetch_and_add(&state->waiting_words, work->count);
	bpf_loop(work->count, stacks_store_word, loop, 0);
	__sync_val_compare_and_swap(slot, 0, work->at);
}

/* Stops at the slot that has the stack, or at an empty one if the store is full. */
static long stacks_probe(uint32_t attempt, struct stacks_loop *loop)
{
	struct stacks_work *work = loop->work;
	uint64_t *slot = bpf_map_lookup_elem(&stacks_ids, &(uint32_t){work->hash % STACKS_IDS_MAX});

	work->differs = true;
	if (slot && !*slot)
		stacks_fill(loop, slot);
	work->at = slot ? *(volatile uint64_t *)slot : 0;
	if (!work->at)
		return 1;
	work->differs = false;
	bpf_loop(work->count, stacks_compare_word, loop, 0);
	if (!work->differs)
		return 1;
	work->hash += attempt + 1;
	return 0;
}

static __always_inline uint32_t stacks_find_id(struct stacks_work *work)
{
	struct stacks_loop loop = {work};

	work->words[STACKS_AT_COUNTS] =
	        work->record.kernel_count << STACKS_COUNT_BITS | work->count;
	work->hash = 0;
	bpf_loop(work->count, stacks_hash_word, &loop, 0);
	bpf_loop(STACKS_PROBES, stacks_probe, &loop, 0);
	return work->differs ? 0 : 1 + work->hash % STACKS_IDS_MAX;
}

/* Stacks that wait for the daemon are mostly seen once, so they get only half of the store. */
__noinline uint32_t stacks_intern(struct stacks_work *work)
{
	struct stacks_state *state = FIRST_VALUE(stacks_state);

	if (!work || !state)
		return 0;
	stacks_begin_user(work, STACKS_USER_MAX);
	stacks_finish_user(work, state->waiting_words < STACKS_STORE_WORDS / 2);
	uint32_t id = stacks_find_id(work);

	if (id)
		return id;
	if (*stacks_word(work, work->count - 1) != STACKS_TICKET)
		__sync_fetch_and_add(&state->cut, 1);
	work->words[STACKS_AT_SPACE] = 0;
	work->is_stuck = false;
	work->count = stacks_first_user_word(work);
	stacks_push(work, STACKS_TICKET);
	return stacks_find_id(work);
}

/* ---- Tracing's own frames ---- */

static long stacks_narrow_bounds(uint32_t index, struct stacks_loop *loop)
{
	struct stacks_work *work = loop->work;
	uint32_t next = work->hash + (STACKS_BOUNDS / 2 >> index);
	const uint64_t *bound = bpf_map_lookup_elem(&stacks_bounds, &next);

	if (bound && *bound <= (*stacks_word(work, work->at) & INT64_MAX))
		work->hash = next;
	return 0;
}

static long stacks_skip_frame(uint32_t index, struct stacks_loop *loop)
{
	struct stacks_work *work = loop->work;

	work->hash = 0;
	bpf_loop(__builtin_ctz(STACKS_BOUNDS), stacks_narrow_bounds, loop, 0);
	if (work->hash % 2 || work->at >= work->count)
		return 1;
	work->at++;
	return 0;
}

/* The index of the first word that is the kernel's own frame. */
__noinline uint32_t stacks_skip_tracing(struct stacks_work *work)
{
	if (!work)
		return 0;
	work->at = STACKS_AT_FRAMES;
	bpf_loop(STACKS_TRACING_FRAMES_MAX, stacks_skip_frame, &(struct stacks_loop){work}, 0);
	return work->at;
}

static __always_inline void stacks_give(struct stacks_work *work, uint64_t first,
                                        struct captured_stack *out, uint64_t capacity)
{
	uint64_t count = work->count - first;

	OPAQUE(first);
	OPAQUE(count);
	count = MIN_OF(count, capacity);
	OPAQUE(count); /* the verifier learns a bound only from a constant */
	count = MIN_OF(count, STACKS_USER_MAX);
	out->count = count;
	bpf_probe_read_kernel(out->frames, count * sizeof(uint64_t),
	                      work->words + first % STACKS_USER_MAX);
	stacks_release(work);
}

/* ---- What a library calls ---- */

/* The number of the current address space, for an address that is in no stack; 0 if there is none.
 */
STACKS_ROUTINE uint64_t stacks_space(void)
{
	struct stacks_work *work = stacks_claim();

	if (!work)
		return stacks_version();
	stacks_begin_user(work, 0);
	stacks_finish_user(work, false);
	uint64_t space = work->words[STACKS_AT_SPACE];

	stacks_release(work);
	return space;
}

/* These two fill `out`, and leave anything in the frames past its count. The verifier must know
 * that it has room for `capacity` frames, or for STACKS_USER_MAX. The first frame is where the task
 * is, and the others are return addresses. The kernel's stack starts at the probed function. */
STACKS_ROUTINE long stacks_kernel(void *context, struct captured_stack *out, uint64_t capacity)
{
	struct stacks_work *work = stacks_claim();

	out->space = out->count = 0;
	if (!work)
		return 0;
	stacks_take_kernel(work, context);
	stacks_give(work, stacks_skip_tracing(work), out, MIN_OF(capacity, STACKS_KERNEL_MAX));
	return 0;
}

static __always_inline long stacks_take_user(struct captured_stack *out, uint64_t capacity,
                                             bool in_language)
{
	struct stacks_work *work = stacks_claim();

	out->space = out->count = 0;
	if (!work)
		return 0;
	capacity = MIN_OF(capacity, STACKS_USER_MAX);
	stacks_begin_user(work, capacity);
	if (!in_language || !work->has_language || !stacks_send_for_language(work))
		stacks_finish_user(work, true);
	out->space = work->words[STACKS_AT_SPACE];
	stacks_give(work, STACKS_AT_FRAMES, out, capacity);
	return 0;
}

STACKS_ROUTINE long stacks_user(struct captured_stack *out, uint64_t capacity)
{
	return stacks_take_user(out, capacity, false);
}

/* The same, but an interpreter's stack is always a ticket, whose answer has the language's frames.
 */
STACKS_ROUTINE long stacks_user_in_language(struct captured_stack *out, uint64_t capacity)
{
	return stacks_take_user(out, capacity, true);
}

/* An id for the kernel's stack and the user's together, from 1 to STACKS_IDS_MAX; or 0 if there is
 * no room. Two stacks never share an id, but one stack may have several, so merge them by name. */
STACKS_ROUTINE uint32_t stacks_id(void *context)
{
	struct stacks_work *work = stacks_claim();

	if (!work)
		return 0;
	stacks_take_kernel(work, context);
	uint32_t id = stacks_intern(work);

	stacks_release(work);
	return id;
}
