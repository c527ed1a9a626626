/* Unwinds the current task's user stack by the daemon's rules. */
#pragma once
#include "kernel/programs/stacks_work.h"

enum {
	STACKS_KERNEL_THREAD = 0x200000, /* among a task's flags */
	STACKS_EXECUTABLE = 0x4,         /* among a mapping's */
	STACKS_LOWEST_CODE = 1 << 16,
	STACKS_FRAME_BYTES_MAX = 1 << 20,
};

struct KERNEL_TYPE mm_struct___stacks {
	uint64_t start_code, end_code, start_brk, brk, start_stack;
};

struct KERNEL_TYPE vm_area_struct___stacks {
	struct mm_struct *vm_mm;
	uint64_t vm_flags;
	void *vm_file;
};

/* The count of mappings of code. Address spaces that share a slot only cost each other a copy. */
KERNEL_MAP(stacks_versions, ARRAY, uint32_t, uint64_t, 1, 0);
KERNEL_MAP(stacks_spaces, HASH, uint64_t, struct stacks_objects, 1, BPF_F_NO_PREALLOC);
KERNEL_MAP(stacks_chunks, HASH, uint64_t, struct stacks_chunk, 1, BPF_F_NO_PREALLOC);

static __always_inline uint64_t *stacks_mappings_of(uint64_t serial)
{
	return bpf_map_lookup_elem(&stacks_versions, &(uint32_t){serial % STACKS_VERSION_SLOTS});
}

static __always_inline const struct mm_struct___stacks *stacks_memory(void)
{
	return (const void *)BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm);
}

/* It runs once perf has the record of a mapping, and before any thread can run that code. */
static __attribute__((unused)) long stacks_on_mapping(void *context, struct kernel_event *event)
{
	const struct vm_area_struct___stacks *area = (const void *)event->arguments[0];

	if (!(BPF_CORE_READ(area, vm_flags) & STACKS_EXECUTABLE) || !BPF_CORE_READ(area, vm_file))
		return 0;
	uint64_t *mappings = stacks_mappings_of(machine_space_serial(BPF_CORE_READ(area, vm_mm)));

	if (mappings)
		__sync_fetch_and_add(mappings, 1);
	return 0;
}

/* 0 if the task has no user stack. In the middle of an exec, its registers are still the old
 * program's, and the new one has no code yet. */
__noinline uint64_t stacks_version(void)
{
	const struct mm_struct___stacks *mm = stacks_memory();

	if (!mm || (current_task()->flags & STACKS_KERNEL_THREAD) || !BPF_CORE_READ(mm, start_code))
		return 0;
	uint64_t serial = machine_space_serial(mm), pid = scope_pid();
	const uint64_t *mappings = stacks_mappings_of(serial);

	return mappings && pid ? pid << 32 | (uint32_t)(serial * 0x9e3779b1 + *mappings) : 0;
}

/* False if the daemon must be asked. Code that is in no file gets a size of 0. */
static __always_inline bool stacks_find_object(struct stacks_work *work, uint64_t site)
{
	const struct stacks_objects *objects =
	        bpf_map_lookup_elem(&stacks_spaces, &(uint64_t){work->record.version});
	int64_t key =
	        (site >> STACKS_PAGE_BITS << STACKS_SPAN_BITS) | ((1 << STACKS_SPAN_BITS) - 1);
	uint64_t at = 0;

	if (!objects)
		return false;
#pragma unroll
	for (uint64_t step = STACKS_OBJECTS / 2; step; step /= 2)
		at = stacks_search(at, step, objects->spans[at + step], key);
	work->object_start = objects->spans[at] >> STACKS_SPAN_BITS << STACKS_PAGE_BITS;
	work->object_size = objects->spans[at] % (1 << STACKS_SPAN_BITS) << STACKS_PAGE_BITS;
	work->file = objects->files[at];
	if (site - work->object_start < work->object_size)
		return true;
	work->object_size = 0;
	return !objects->is_partial;
}

static __always_inline struct unwind_rule stacks_find_rule(const struct stacks_work *work,
                                                           uint64_t offset)
{
	const struct stacks_chunk *chunk = bpf_map_lookup_elem(
	        &stacks_chunks, &(uint64_t){STACKS_CHUNK_KEY(work->file, offset)});
	uint64_t at = 0;

	if (!chunk)
		return (struct unwind_rule){RULE_UNKNOWN};
#pragma unroll
	for (uint64_t step = STACKS_CHUNK_ROWS / 2; step; step /= 2)
		at = stacks_search(at, step, chunk->starts[at + step], offset % STACKS_CHUNK_BYTES);
	return chunk->rules[at];
}

/* Moves to the caller's frame. The frames after the first are named as return addresses are, by the
 * byte before them, so one that a signal has interrupted is moved on by a byte. */
static __always_inline void stacks_follow(struct stacks_work *work, struct unwind_rule rule)
{
	const uint64_t word = sizeof(uint64_t);
	bool is_from_fp = rule.kind == RULE_FROM_FP || rule.kind == RULE_REALIGNED;
	uint64_t base = (is_from_fp ? work->fp : work->sp) + rule.words * (int64_t)word;

	if (rule.kind == RULE_SIGNAL) {
		work->pc = stacks_read(base + SIGNAL_PC * word) + 1;
		work->fp = stacks_read(base + SIGNAL_FP * word);
		work->sp = stacks_read(base + SIGNAL_SP * word);
		return;
	}
	if (rule.kind == RULE_REALIGNED) {
		base = stacks_read(base);
		work->fp = stacks_read(work->fp);
	} else if (rule.saved_fp) {
		work->fp = stacks_read(base - rule.saved_fp * word);
	}
	work->pc = base > work->sp ? stacks_read(base - word) : 0;
	work->sp = base;
}

static long stacks_step(uint32_t depth, struct stacks_loop *loop)
{
	struct stacks_work *work = loop->work;
	struct unwind_rule rule = {RULE_FROM_FP, 2, 2}; /* for generated code */
	uint64_t site = work->pc - (depth > 0);

	if (site - work->object_start >= work->object_size)
		work->is_stuck = !stacks_find_object(work, site);
	if (!work->is_stuck && !work->object_size && work->last_kind == RULE_IN_GO)
		return 1;
	stacks_push(work, work->pc);
	if (work->is_stuck || work->count >= work->limit) {
		work->is_stuck = work->count < work->limit;
		return 1;
	}
	if (work->object_size)
		rule = stacks_find_rule(work, site - work->object_start);
	else if (work->fp % sizeof(uint64_t) || work->fp - work->sp > STACKS_FRAME_BYTES_MAX)
		return 1;
	work->last_kind = rule.kind;
	work->is_stuck = rule.kind == RULE_UNKNOWN;
	if (rule.kind <= RULE_OUTERMOST)
		return 1;
	stacks_follow(work, rule);
	return work->pc < STACKS_LOWEST_CODE || work->pc >> USER_ADDRESS_BITS;
}

/* Adds up to `capacity` frames to the words, and sets the space, given the record's version. If it
 * gets stuck, the last of the frames is the one that it has no rule for. */
__noinline int stacks_walk(struct stacks_work *work, uint32_t capacity)
{
	if (!work)
		return 0;
	uint64_t *registers = work->record.registers;

	work->is_stuck = work->has_runtime = work->has_language = false;
	bpf_probe_read_kernel(registers, sizeof(work->record.registers),
	                      (const void *)bpf_task_pt_regs(current_task()));
	if (!registers[USER_PC]) /* a worker of io_uring's */
		work->record.version = 0;
	work->words[STACKS_AT_SPACE] = work->record.version;
	if (!work->record.version)
		return 0;
	const struct stacks_objects *objects =
	        bpf_map_lookup_elem(&stacks_spaces, &(uint64_t){work->record.version});

	if (objects) {
		work->words[STACKS_AT_SPACE] = objects->space;
		work->has_runtime = objects->has_runtime;
		work->has_language = objects->has_language;
	}
	work->pc = registers[USER_PC];
	work->sp = registers[USER_SP];
	work->fp = registers[USER_FP];
	work->object_size = 0;
	work->last_kind = RULE_UNKNOWN;
	work->limit = work->count + (USER_IS_NATIVE(registers) ? capacity : 1);
	bpf_loop(capacity, stacks_step, &(struct stacks_loop){work}, 0);
	return 0;
}
