/* Sends the daemon a stack that BPF cannot unwind, or a library's sample. */
#pragma once
#include "base/abi.h"
#include "base/macros.h"
#include "kernel/programs/stacks_chain.h"
#include "kernel/programs/stacks_walk.h"

enum {
	STACKS_COPY_MAX = 60 << 10,
	STACKS_COPY_BLINDLY = 32 << 10, /* of a stack whose top is not known */
	STACKS_SIZE_USUAL = 8 << 20,
	STACKS_ABOVE_START = 256,
	STACKS_SKETCHED_MAX = 32 << 10,
	STACKS_PIECE_BYTES = STACKS_PIECE_WORDS * sizeof(uint64_t),
	STACKS_PLACE_SHIFT = 48,
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, MIN_PAGE_BYTES);
} stacks_ring SEC(".maps");

KERNEL_MAP(stacks_sketches, PERCPU_ARRAY, uint32_t, struct stacks_sketch, 1, 0);
KERNEL_MAP(stacks_announced, ARRAY, uint32_t, uint64_t, 1, 0);

/* Chooses the bytes to copy. The first thread's stack ends where the kernel began it, and the C
 * libraries keep any other thread's own data just above its stack. */
static __always_inline void stacks_measure(struct stacks_work *work)
{
	const struct mm_struct___stacks *mm = stacks_memory();
	uint64_t start = (work->record.registers[USER_SP] - RED_ZONE_SIZE) & ~UINT64_C(7);
	uint64_t size = BPF_CORE_READ(mm, start_stack) + STACKS_ABOVE_START - start;

	if (size > STACKS_SIZE_USUAL)
		size = machine_thread_pointer(bpf_get_current_task()) - start;
	if (size > STACKS_SIZE_USUAL)
		size = STACKS_COPY_BLINDLY;
	work->record.stack_start = start;
	work->record.stack_size = MIN_OF(size, STACKS_COPY_MAX) & ~UINT64_C(7);
}

/* kernel/prologue.c keeps handlers from running under the ring's lock. Should one get there all the
 * same, through a function that the lock calls, it must not wait for itself. */
static __always_inline bool stacks_reserve(uint32_t size, struct bpf_dynptr *out)
{
	struct stacks_work *first = stacks_work_at(0);
	bool may = first && !__sync_lock_test_and_set(&first->is_reserving, 1);
	long failure = bpf_ringbuf_reserve_dynptr(&stacks_ring, may ? size : UINT32_MAX, 0, out);

	if (may)
		first->is_reserving = false;
	return !failure;
}

/* It goes by pages, since one that the thread has never touched cannot be read. */
static __always_inline void stacks_copy(const struct stacks_record *record, struct bpf_dynptr *out,
                                        uint32_t at)
{
	for (uint32_t page = 0, done = 0; page <= STACKS_COPY_MAX / MIN_PAGE_BYTES; page++) {
		uint64_t addr = record->stack_start + done;
		uint64_t last = ~addr % MIN_PAGE_BYTES;
		void *room = bpf_dynptr_data(out, at + done, MIN_PAGE_BYTES);

		if (!room || done >= record->stack_size)
			return;
		OPAQUE(last);
		bpf_probe_read_user(room, last % MIN_PAGE_BYTES + 1, (const void *)addr);
		done += last + 1;
	}
}

/* Sends the record, with the frames and whatever its sizes ask for. False if there is no room. */
__noinline int stacks_send(struct stacks_work *work, uint64_t flags)
{
	struct bpf_dynptr out;

	if (!work)
		return false;
	struct stacks_record *record = &work->record;
	uint64_t frames_size = (work->count - STACKS_AT_FRAMES) * sizeof(uint64_t);
	uint64_t extra_size = record->extra_size;

	OPAQUE(frames_size);
	OPAQUE(extra_size);
	if (frames_size > sizeof(work->words) - STACKS_AT_FRAMES * sizeof(uint64_t) ||
	    extra_size > sizeof(work->extra))
		return false;
	uint32_t head = sizeof(*record) + frames_size + extra_size;

	record->user_count = work->count - stacks_first_user_word(work);
	record->time_ns = bpf_ktime_get_ns();
	if (!stacks_reserve(head + (record->stack_size ? record->stack_size + MIN_PAGE_BYTES : 0),
	                    &out)) {
		bpf_ringbuf_discard_dynptr(&out, 0);
		return false;
	}
	bpf_dynptr_write(&out, 0, record, sizeof(*record), 0);
	bpf_dynptr_write(&out, sizeof(*record), work->words + STACKS_AT_FRAMES, frames_size, 0);
	bpf_dynptr_write(&out, sizeof(*record) + frames_size, work->extra, extra_size, 0);
	stacks_copy(record, &out, head);
	bpf_ringbuf_submit_dynptr(&out, flags);
	return true;
}

/* Tells the daemon of a version that it has not given objects for, once. */
__noinline int stacks_announce(struct stacks_work *work)
{
	if (!work || !work->record.version ||
	    bpf_map_lookup_elem(&stacks_spaces, &(uint64_t){work->record.version}))
		return 0;
	uint64_t *announced = bpf_map_lookup_elem(
	        &stacks_announced,
	        &(uint32_t){stacks_mix(0, work->record.version) % STACKS_VERSION_SLOTS});

	work->record.ticket = work->record.stack_size = 0;
	if (announced && *announced != work->record.version && stacks_send(work, 0))
		*announced = work->record.version;
	return 0;
}

/* ---- A loop may come to the same place a million times before the daemon has answered. ---- */

static __always_inline void stacks_add_to_sketch(struct stacks_sketch *sketch, uint64_t word)
{
	uint64_t at = sketch->count++;

	OPAQUE(at);
	sketch->words[at % STACKS_SKETCH_WORDS] = word;
	sketch->hash = stacks_mix(sketch->hash, word);
}

/* Only the addresses of code and of the stack matter. Besides the program's own code, those are
 * above the first 4 GB and outside the heap. */
static long stacks_sketch_word(uint32_t index, struct stacks_loop *loop)
{
	struct stacks_work *work = loop->work;
	uint64_t addr = work->at + index * sizeof(uint64_t), at = addr / sizeof(uint64_t);

	OPAQUE(at);
	at %= STACKS_PIECE_WORDS;
	if (!index || !at)
		bpf_probe_read_user(work->piece, sizeof(work->piece),
		                    (const void *)ALIGN_DOWN(addr, STACKS_PIECE_BYTES));
	uint64_t word = work->piece[at];

	if ((word >= work->code_start && word <= work->code_end) ||
	    (word >> 32 && !(word >> USER_ADDRESS_BITS) &&
	     (word < work->heap_start || word >= work->heap_end)))
		stacks_add_to_sketch(&work->sketch, (uint64_t)index << STACKS_PLACE_SHIFT | word);
	return work->sketch.count > STACKS_SKETCH_WORDS;
}

static long stacks_compare_sketch(uint32_t index, struct stacks_loop *loop)
{
	uint64_t at = index;

	OPAQUE(at);
	at %= STACKS_SKETCH_WORDS;
	if (loop->work->sketch.words[at] == loop->sketch->words[at])
		return 0;
	loop->work->differs = true;
	return 1;
}

/* Gives the kept sketch that may be the same. Only the outermost program on a processor uses them.
 */
static __always_inline struct stacks_sketch *stacks_draw_sketch(struct stacks_work *work)
{
	const struct mm_struct___stacks *mm = stacks_memory();
	const struct stacks_record *record = &work->record;
	struct stacks_sketch *sketch = &work->sketch;

	if (record->stack_size > STACKS_SKETCHED_MAX || work != stacks_work_at(0))
		return NULL;
	work->code_start = BPF_CORE_READ(mm, start_code);
	work->code_end = BPF_CORE_READ(mm, end_code);
	work->heap_start = BPF_CORE_READ(mm, start_brk);
	work->heap_end = BPF_CORE_READ(mm, brk);
	work->at = record->stack_start + RED_ZONE_SIZE;
	sketch->count = sketch->hash = 0;
	stacks_add_to_sketch(sketch, record->version);
	stacks_add_to_sketch(sketch, record->registers[USER_PC]);
	stacks_add_to_sketch(sketch, record->registers[USER_SP]);
	stacks_add_to_sketch(sketch, work->count - stacks_first_user_word(work));
	if (record->registers[USER_FP] - record->stack_start < STACKS_SIZE_USUAL)
		stacks_add_to_sketch(sketch, record->registers[USER_FP]);
	bpf_loop((record->stack_size - RED_ZONE_SIZE) / sizeof(uint64_t), stacks_sketch_word,
	         &(struct stacks_loop){work}, 0);
	return sketch->count > STACKS_SKETCH_WORDS
	               ? NULL
	               : bpf_map_lookup_elem(&stacks_sketches,
	                                     &(uint32_t){sketch->hash % STACKS_SKETCHES});
}

/* The ticket of an earlier copy that must have the same frames, or 0. Leaves in work->at where to
 * keep this one's sketch. */
__noinline uint32_t stacks_recall(struct stacks_work *work)
{
	if (!work)
		return 0;
	struct stacks_sketch *kept = stacks_draw_sketch(work);

	work->at = kept ? work->sketch.hash % STACKS_SKETCHES : STACKS_SKETCHES;
	if (!kept || kept->count != work->sketch.count)
		return 0;
	work->differs = false;
	bpf_loop(kept->count, stacks_compare_sketch, &(struct stacks_loop){work, kept}, 0);
	return work->differs ? 0 : kept->ticket;
}

static __always_inline void stacks_begin_user(struct stacks_work *work, uint32_t capacity)
{
	work->record.version = stacks_version();
	stacks_walk(work, capacity);
}

static __always_inline void stacks_keep_ticket(struct stacks_work *work, uint32_t ticket)
{
	work->count = stacks_first_user_word(work) + 1;
	stacks_push(work, STACKS_TICKET + ticket);
}

/* Sends a copy in which the daemon can find a language's frames. Those copies leave half of the
 * ring and of the tickets to the stacks that have no other way. */
__noinline int stacks_send_for_language(struct stacks_work *work)
{
	struct stacks_state *state = FIRST_VALUE(stacks_state);

	if (!work || !state)
		return false;
	if (state->tickets < STACKS_TICKETS_MAX / 2 &&
	    bpf_ringbuf_query(&stacks_ring, BPF_RB_AVAIL_DATA) <
	            bpf_ringbuf_query(&stacks_ring, BPF_RB_RING_SIZE) / 2) {
		work->record.language_tid = scope_tid();
		work->record.ticket = 1 + __sync_fetch_and_add(&state->tickets, 1);
		stacks_measure(work);
		stacks_copy_chain(work, work->record.language_tid);
		if (stacks_send(work, 0)) {
			stacks_keep_ticket(work, work->record.ticket);
			return true;
		}
	}
	work->record.extra_size = work->record.language_tid = 0;
	__sync_fetch_and_add(&state->without_language, 1);
	return false;
}

/* Follows stacks_begin_user. The words then have the user stack's frames, or else where it stands
 * and a ticket. */
__noinline int stacks_finish_user(struct stacks_work *work, uint32_t may_wait)
{
	struct stacks_state *state = FIRST_VALUE(stacks_state);

	if (!work || !state)
		return 0;
	if (!work->is_stuck)
		return stacks_announce(work);
	stacks_measure(work);
	uint32_t ticket = stacks_recall(work);

	if (!ticket && state->tickets < STACKS_TICKETS_MAX) {
		struct stacks_sketch *kept =
		        bpf_map_lookup_elem(&stacks_sketches, &(uint32_t){work->at});

		work->sketch.ticket = work->record.ticket =
		        1 + __sync_fetch_and_add(&state->tickets, 1);
		ticket = stacks_send(work, 0) ? work->record.ticket : 0;
		if (ticket && kept)
			bpf_probe_read_kernel(kept, sizeof(*kept), &work->sketch);
	}
	if (ticket && may_wait) {
		stacks_keep_ticket(work, ticket);
		return 0;
	}
	__sync_fetch_and_add(&state->cut, 1);
	stacks_announce(work);
	stacks_push(work, STACKS_TICKET);
	return 0;
}
