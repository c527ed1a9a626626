/* The room in which a stack is taken. Programs may interrupt each other on a processor, so each
 * claims one of several. Nothing here or in the files around it takes a lock or allocates, except
 * for the ring buffer. Functions that are not static are verified only once in a program. */
#pragma once
#include "kernel/programs/scope.h"
#include "kernel/programs/stacks_data.h"

#ifndef STACKS_EXTRA_BYTES /* what a library sends with a stack */
#define STACKS_EXTRA_BYTES 8
#endif

/* Keeps the compiler from reasoning about a value, so that the verifier sees the code as written.
 */
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))

enum {
	STACKS_NESTING = 4,
	STACKS_SKETCH_WORDS = 256,
	STACKS_PIECE_WORDS = 64,
};

/* The words of a stack that can decide its frames, each with its place. */
struct stacks_sketch {
	uint64_t count, hash, ticket;
	uint64_t words[STACKS_SKETCH_WORDS];
};

struct stacks_work {
	uint64_t is_busy;
	uint64_t is_reserving; /* only that of a processor's first is used */
	struct stacks_record record;

	uint64_t pc, sp, fp; /* of the frame that is being unwound */
	uint64_t object_start, object_size;
	uint32_t file, last_kind;
	uint32_t count, limit; /* of the words */
	uint32_t is_stuck, has_runtime, has_language;

	uint64_t hash, at, differs;
	uint64_t code_start, code_end, heap_start, heap_end;
	uint64_t words[STACKS_WORDS];
	uint64_t piece[STACKS_PIECE_WORDS];
	struct stacks_sketch sketch;
	uint64_t extra[STACKS_EXTRA_BYTES / 8];
};

/* For the callbacks of bpf_loop, whose context must be on the stack. */
struct stacks_loop {
	struct stacks_work *work;
	struct stacks_sketch *sketch;
};

KERNEL_MAP(stacks_works, PERCPU_ARRAY, uint32_t, struct stacks_work, STACKS_NESTING, 0);
KERNEL_MAP(stacks_state, ARRAY, uint32_t, struct stacks_state, 1, 0);

static __always_inline struct stacks_work *stacks_work_at(uint32_t index)
{
	return bpf_map_lookup_elem(&stacks_works, &index);
}

__noinline uint32_t stacks_claim_index(void)
{
	uint32_t index = 0;

	for (; index < STACKS_NESTING; index++) {
		struct stacks_work *work = stacks_work_at(index);

		if (work && !__sync_lock_test_and_set(&work->is_busy, 1)) {
			work->count = STACKS_AT_FRAMES;
			work->record.kernel_count = 0;
			work->record.extra_size = work->record.language_tid = 0;
			break;
		}
	}
	return index;
}

static __always_inline struct stacks_work *stacks_claim(void)
{
	return stacks_work_at(stacks_claim_index());
}

static __always_inline void stacks_release(struct stacks_work *work)
{
	__asm__ volatile("" : : : "memory");
	work->is_busy = false;
}

static __always_inline uint64_t *stacks_word(struct stacks_work *work, uint64_t index)
{
	OPAQUE(index);
	return &work->words[index % STACKS_WORDS];
}

static __always_inline void stacks_push(struct stacks_work *work, uint64_t word)
{
	*stacks_word(work, work->count++) = word;
}

static __always_inline uint32_t stacks_first_user_word(const struct stacks_work *work)
{
	return STACKS_AT_FRAMES + work->record.kernel_count;
}

/* `size` is what the helper that wrote the frames has returned. */
static __always_inline void stacks_note_kernel(struct stacks_work *work, long size)
{
	work->record.kernel_count = (uint64_t)(size & ~(size >> 63)) / sizeof(uint64_t);
	work->count = stacks_first_user_word(work);
}

static __always_inline void stacks_take_kernel(struct stacks_work *work, void *context)
{
	stacks_note_kernel(work, bpf_get_stack(context, work->words + STACKS_AT_FRAMES,
	                                       STACKS_KERNEL_MAX * sizeof(uint64_t), 0));
}

/* One step of a binary search, with no branch for the verifier to follow. */
static __always_inline uint64_t stacks_search(uint64_t at, uint64_t step, int64_t there,
                                              int64_t key)
{
	int64_t is_past = key - there;

	OPAQUE(is_past);
	is_past >>= 63;
	OPAQUE(is_past);
	step &= ~is_past;
	OPAQUE(step);
	return at + step;
}

static __always_inline uint64_t stacks_mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 29;
}

static __always_inline uint64_t stacks_read(uint64_t addr)
{
	uint64_t word;

	bpf_probe_read_user(&word, sizeof(word), (const void *)addr); /* 0 if it is not there */
	return word;
}
