/* For BPF programs: the stacks of the current task. kernel/stacks/stacks.h is the daemon's side,
 * without which these give nothing. A library lists STACKS_EXPORTS among its exports.
 *
 * They may be called from any site: in interrupts, inside each other, and in the tracepoints of
 * locks and of the allocator. They need 4 levels of calls, and 128 bytes of BPF's stack. */
#pragma once
#include "kernel/programs/scope.h"
#include "kernel/programs/stacks_data.h"

#define STACKS_ROUTINE static __noinline __attribute__((unused))
#define STACKS_EXPORTS EXPORT(stacks_on_mapping)

enum {
	STACKS_NESTING = 4,
	STACKS_PROBES = 32,
};

struct stacks_work {
	uint64_t is_busy;
	uint64_t words[STACKS_WORDS];
};

/* It is laid out as struct vm_stack. */
struct captured_stack {
	uint64_t space, count;
	uint64_t frames[];
};

KERNEL_MAP(stacks_works, PERCPU_ARRAY, uint32_t, struct stacks_work, STACKS_NESTING, 0);
KERNEL_MAP(stacks_ids, ARRAY, uint32_t, uint64_t, 1, BPF_F_MMAPABLE);
KERNEL_MAP(stacks_store, ARRAY, uint32_t, uint64_t, 1, BPF_F_MMAPABLE);

static __always_inline struct stacks_work *stacks_claim(void)
{
	for (uint32_t i = 0; i < STACKS_NESTING; i++) {
		struct stacks_work *work = bpf_map_lookup_elem(&stacks_works, &(uint32_t){i});

		if (work && !__sync_lock_test_and_set(&work->is_busy, 1))
			return work;
	}
	return NULL;
}

static __always_inline uint64_t *stacks_stored(uint32_t at)
{
	return bpf_map_lookup_elem(&stacks_store, &at);
}

__noinline int stacks_equal(struct stacks_work *work, uint32_t at)
{
	for (uint32_t i = 0; work && i < STACKS_WORDS; i++) {
		const uint64_t *word = stacks_stored(at + i);

		if (!word || *word != work->words[i])
			return false;
		if (i + 1 >= (uint16_t)work->words[STACKS_AT_COUNTS])
			break;
	}
	return true;
}

__noinline uint32_t stacks_keep(struct stacks_work *work)
{
	uint64_t *used = stacks_stored(0);

	if (!work || !used || *used >= STACKS_STORE_WORDS)
		return 0;
	uint32_t at = 1 + __sync_fetch_and_add(used, (uint16_t)work->words[STACKS_AT_COUNTS]);

	for (uint32_t i = 0; i < STACKS_WORDS && i < (uint16_t)work->words[STACKS_AT_COUNTS]; i++) {
		uint64_t *word = stacks_stored(at + i);

		if (!word)
			return 0;
		*word = work->words[i];
	}
	return at;
}

__noinline uint32_t stacks_intern(struct stacks_work *work)
{
	uint64_t hash = 0;

	if (!work)
		return 0;
	for (uint32_t i = 0; i < STACKS_WORDS && i < (uint16_t)work->words[STACKS_AT_COUNTS]; i++)
		hash = (hash + work->words[i]) * 0x9e3779b97f4a7c15;
	for (uint32_t i = 0; i < STACKS_PROBES; i++) {
		uint32_t index = ((hash >> 40) + i) % STACKS_IDS_MAX;
		uint64_t *slot = bpf_map_lookup_elem(&stacks_ids, &index);

		if (!slot)
			return 0;
		if (!*slot)
			__sync_val_compare_and_swap(slot, 0, stacks_keep(work));
		if (!*slot)
			return 0;
		if (stacks_equal(work, *slot))
			return index + 1;
	}
	return 0;
}

/* The number of the current address space, for an address that is in no stack; 0 if there is none.
 */
STACKS_ROUTINE uint64_t stacks_space(void)
{
	return (uint64_t)scope_pid() << 32 | 1;
}

/* These two fill `out`, and leave anything in the frames past its count. The verifier must know
 * that it has room for `capacity` frames, or for STACKS_USER_MAX. The first frame is where the task
 * is, and the others are return addresses. The kernel's stack starts at the probed function. */
STACKS_ROUTINE long stacks_kernel(void *context, struct captured_stack *out, uint64_t capacity)
{
	capacity = capacity < STACKS_KERNEL_MAX ? capacity : STACKS_KERNEL_MAX;
	long size = bpf_get_stack(context, out->frames, capacity * sizeof(uint64_t), 0);

	out->space = 0;
	out->count = size > 0 ? size / (unsigned long)sizeof(uint64_t) : 0;
	return 0;
}

STACKS_ROUTINE long stacks_user(struct captured_stack *out, uint64_t capacity)
{
	capacity = capacity < STACKS_USER_MAX ? capacity : STACKS_USER_MAX;
	long size = bpf_get_task_stack(current_task(), out->frames, capacity * sizeof(uint64_t),
	                               BPF_F_USER_STACK);

	out->space = stacks_space();
	out->count = size > 0 ? size / (unsigned long)sizeof(uint64_t) : 0;
	return 0;
}

/* An id for the kernel's stack and the user's together, from 1 to STACKS_IDS_MAX; or 0 if there is
 * no room. Two stacks never share an id, but one stack may have several, so merge them by name. */
STACKS_ROUTINE uint32_t stacks_id(void *context)
{
	struct stacks_work *work = stacks_claim();

	if (!work)
		return 0;
	long size =
	        bpf_get_stack(context, work->words + STACKS_AT_FRAMES, STACKS_KERNEL_MAX * 8, 0);
	uint64_t kernel = size > 0 ? (uint64_t)size / 8 & STACKS_KERNEL_MAX : 0;

	size = bpf_get_stack(context, work->words + STACKS_AT_FRAMES + kernel, 127 * 8,
	                     BPF_F_USER_STACK);
	work->words[STACKS_AT_COUNTS] =
	        kernel << STACKS_COUNT_BITS |
	        (STACKS_AT_FRAMES + kernel + (size > 0 ? (uint64_t)size / 8 : 0));
	work->words[STACKS_AT_SPACE] = stacks_space();
	uint32_t id = stacks_intern(work);

	work->is_busy = false;
	return id;
}

STACKS_ROUTINE long stacks_on_mapping(void *context, struct kernel_event *event)
{
	return 0;
}
