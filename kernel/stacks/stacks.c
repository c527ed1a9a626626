#include "kernel/stacks/stacks.h"

#include <bpf/bpf.h>

#include "base/macros.h"
#include "base/mem.h"
#include "kernel/library.h"
#include "kernel/programs/stacks_data.h"
#include "stacks/kernel_names.h"
#include "stacks/spaces.h"
#include "stacks/table.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/status.h"

struct kernel_stacks {
	struct kernel_library *library;
	struct kernel_stacks_options options;
	struct stack_table *table;
	uint64_t words[STACKS_WORDS];
};

struct kernel_stacks *kernel_stacks_create(struct kernel_library *library,
                                           const struct kernel_stacks_options *options)
{
	struct kernel_stacks *stacks = mem_zalloc(sizeof(*stacks));

	stacks->library = library;
	stacks->options = *options;
	stacks->table = stack_table_create(STACK_BY_ADDRESS, SIZE_MAX);
	if (options->ids) {
		bpf_map__set_max_entries(kernel_library_map(library, "stacks_ids"), STACKS_IDS_MAX);
		bpf_map__set_max_entries(kernel_library_map(library, "stacks_store"),
		                         STACKS_STORE_WORDS);
	}
	return stacks;
}

bool kernel_stacks_start(struct kernel_stacks *stacks, struct error *err)
{
	(void)err;
	return stacks;
}

void kernel_stacks_stop(struct kernel_stacks *stacks)
{
	(void)stacks;
}

void kernel_stacks_free(struct kernel_stacks *stacks)
{
	if (stacks)
		stack_table_free(stacks->table);
	free(stacks);
}

static uint64_t read_word(struct kernel_stacks *stacks, const char *map, uint64_t at)
{
	uint64_t word = 0;

	bpf_map_lookup_elem(kernel_library_map_fd(stacks->library, map), &(uint32_t){(uint32_t)at},
	                    &word);
	return word;
}

struct stack kernel_stacks_get(struct kernel_stacks *stacks, uint32_t id)
{
	uint64_t at = id ? read_word(stacks, "stacks_ids", id - 1) : 0, *words = stacks->words;

	if (!at)
		return (struct stack){0};
	uint64_t counts = read_word(stacks, "stacks_store", at);
	size_t count = (uint16_t)counts, kernel = counts >> STACKS_COUNT_BITS;

	for (size_t i = 0; i < count; i++)
		words[i] = read_word(stacks, "stacks_store", at + i);
	struct stack stack = {.pid = spaces_pid(words[STACKS_AT_SPACE]),
	                      .kernel = words + STACKS_AT_FRAMES,
	                      .frames = mem_array(count, sizeof(*stack.frames))};

	stack.kernel_depth = kernel_frames_tidy(words + STACKS_AT_FRAMES, kernel, true);
	stack.layout = layout_read(stack.pid, NULL);
	for (size_t i = STACKS_AT_FRAMES + kernel; stack.layout && i < count; i++, stack.depth++)
		stack.frames[stack.depth] =
		        (struct unwind_frame){.pc = words[i], .is_return = stack.depth};
	return stack;
}

report_stack kernel_stacks_name(struct kernel_stacks *stacks, uint32_t id, bool lines)
{
	struct stack stack = kernel_stacks_get(stacks, id);
	report_stack named =
	        stack_frames(stacks->table, stack_intern(stacks->table, &stack), lines);

	stack_free(&stack);
	return named;
}

size_t kernel_stacks_resolve(struct kernel_stacks *stacks, uint64_t *space, uint64_t *frames,
                             size_t count, size_t capacity)
{
	*space = kernel_stacks_space(stacks, *space);
	return *space ? MIN_OF(count, capacity) : kernel_frames_tidy(frames, count, true);
}

uint64_t kernel_stacks_space(struct kernel_stacks *stacks, uint64_t space)
{
	struct layout *layout =
	        space && stacks->options.spaces ? layout_read(spaces_pid(space), NULL) : NULL;

	spaces_learn(stacks->options.spaces, space, layout);
	layout_release(layout);
	return space;
}

struct report_thread kernel_stacks_thread(struct kernel_stacks *stacks, pid_t tid)
{
	struct status status;

	(void)stacks;
	return status_read(tid, &status)
	               ? (struct report_thread){status.pid, tid, process_name(tid)}
	               : (struct report_thread){.tid = tid};
}

struct naming {
	struct kernel_stacks *stacks;
	struct report *report;
	struct map done;
};

static void mention(int tid, void *context)
{
	struct naming *naming = context;

	if (!tid || map_get(&naming->done, (uint64_t)tid))
		return;
	map_put(&naming->done, (uint64_t)tid, naming);
	struct report_thread thread = kernel_stacks_thread(naming->stacks, tid);

	if (thread.name)
		vec_push(&naming->report->threads, thread);
}

void kernel_stacks_name_threads(struct kernel_stacks *stacks, struct report *report)
{
	struct naming naming = {.stacks = stacks, .report = report};

	vec_foreach (thread, &report->threads)
		map_put(&naming.done, (uint64_t)thread->tid, report);
	report_visit_threads(report, mention, &naming);
	map_free(&naming.done);
}

uint64_t kernel_stacks_cut(const struct kernel_stacks *stacks)
{
	(void)stacks;
	return 0;
}
