#include "stacks/stacks.h"

#include <stdlib.h>
#include <string.h>

#include "agent/registers.h"
#include "base/mem.h"
#include "stacks/perf_map.h"
#include "stacks/runtimes.h"
#include "stacks/runtimes_private.h"
#include "stacks/unwind_private.h"
#include "stats/step_rules.h"

enum {
	STACK_COPY_MAX = 128 << 10,
	ONLY_PC_AND_SP = 1 << REGISTER_PC | 1 << REGISTER_SP,
};

struct stack_copy stack_copy_take(pid_t pid, pid_t tid, struct layout *layout,
                                  const struct registers *registers, stack_reader *read,
                                  void *context)
{
	uint8_t *bytes = mem_resize(NULL, STACK_COPY_MAX, 1);
	/* In an epilogue, the unwind tables still point to registers that have been popped. */
	uint64_t start = registers_sp(registers) - RED_ZONE_SIZE;
	size_t size = read(context, start, bytes, STACK_COPY_MAX);

	if (!size) {
		start = registers_sp(registers);
		size = read(context, start, bytes, STACK_COPY_MAX);
	}
	struct stack_copy copy = {.pid = pid,
	                          .tid = tid,
	                          .layout = layout_retain(layout),
	                          .registers = stack_registers(registers),
	                          .start = start,
	                          .bytes = mem_resize(bytes, size + 1, 1),
	                          .size = size,
	                          .perf_map_mark = perf_map_mark_now(pid)};

	runtimes_copy(&copy);
	return copy;
}

void stack_copy_free(struct stack_copy *copy)
{
	layout_release(copy->layout);
	free((void *)copy->bytes);
	runtimes_free_copy(copy);
	*copy = (struct stack_copy){0};
}

bool stack_copy_word(const struct stack_copy *copy, uint64_t addr, uint64_t *word)
{
	uint64_t offset = addr - copy->start;

	if (offset < copy->size && copy->size - offset >= sizeof(*word)) {
		memcpy(word, copy->bytes + offset, sizeof(*word));
		return true;
	}
	return copy->read && copy->read(copy->context, addr, word, sizeof(*word)) == sizeof(*word);
}

bool unwind_read_word(struct unwind_step *step, uint64_t addr, uint64_t *word)
{
	if (stack_copy_word(step->copy, addr, word))
		return true;
	step->end = UNWIND_CUT_SHORT;
	return false;
}

static bool step_out(struct unwind_step *step)
{
	uint64_t site = step->registers.value[REGISTER_PC] - step->is_return, start;
	uint64_t sp = step->registers.value[REGISTER_SP];
	const struct layout_object *object = layout_find(step->copy->layout, site);

	step->object = object && object->image ? object : NULL;
	step->site = step->object ? site - step->object->bias : 0;
	step->end = UNWIND_COMPLETE;
	if (unwind_signal_frame(step)) { /* the interrupted code may be on another stack */
		step->is_return = false;
		return true;
	}
	uint64_t entry =
	        step->object ? image_frame_entry_at(step->object->image, step->site, &start) : 0;

	if (!(entry ? unwind_by_tables(step, entry, start) : unwind_without_tables(step)))
		return false;
	uint64_t pc = step->registers.value[REGISTER_PC];

	step->end = UNWIND_COMPLETE;
	step->is_return = true;
	/* Stop if the step has led back to the same frame. The stack pointer alone cannot tell,
	 * because a function such as vfork keeps its return address in a register. */
	return step_may_be_code(pc) && (step->registers.value[REGISTER_SP] != sp || pc - 1 != site);
}

/* A runtime has the first word on each frame, and the last on one that seems to have no caller. */
static bool step_with_runtimes(struct unwind_step *step, struct runtime_walks *walks)
{
	enum runtime_step result = runtimes_step(walks, &step->registers, &step->is_return, false);

	if (result == RUNTIME_NOT_MINE) {
		struct unwind_step before = *step;

		if (step_out(step))
			return true;
		step->registers = before.registers;
		step->is_return = before.is_return;
		result = runtimes_step(walks, &step->registers, &step->is_return, true);
	}
	if (result == RUNTIME_OUTERMOST)
		step->end = UNWIND_COMPLETE;
	else if (result == RUNTIME_CUT) /* a stop may give the register that the runtime lacks */
		step->end = step->registers.known == ONLY_PC_AND_SP ? UNWIND_NEEDS_REGISTERS
		                                                    : UNWIND_COMPLETE;
	return result == RUNTIME_STEPPED;
}

static bool has_generated_code(const struct stack *stack)
{
	for (size_t i = 0; i < stack->depth; i++)
		if (!layout_find(stack->layout, unwind_frame_site(&stack->frames[i])))
			return true;
	return false;
}

struct stack stack_unwind(const struct stack_copy *copy, size_t depth_max)
{
	if (!copy->layout)
		return (struct stack){0};
	struct unwind_step step = {.copy = copy, .registers = copy->registers};
	struct stack stack = {.pid = copy->pid,
	                      .layout = layout_retain(copy->layout),
	                      .frames = mem_resize(NULL, depth_max, sizeof(*stack.frames))};
	struct runtime_walks walks;

	runtimes_begin(&walks, copy, &stack);
	do {
		if (stack.depth == depth_max) {
			step.end = UNWIND_CUT_SHORT;
			break;
		}
		stack.frames[stack.depth++] =
		        (struct unwind_frame){.pc = step.registers.value[REGISTER_PC],
		                              .sp = step.registers.value[REGISTER_SP],
		                              .is_return = step.is_return};
	} while (step_with_runtimes(&step, &walks));
	stack.frames = mem_resize(stack.frames, stack.depth, sizeof(*stack.frames));
	stack.end = step.end;
	runtimes_finish(&walks);
	if (has_generated_code(&stack))
		stack.perf_map_mark =
		        perf_map_mark_at(copy->pid, copy->perf_map_mark, copy->time_ns);
	return stack;
}

void stack_free(struct stack *stack)
{
	layout_release(stack->layout);
	free(stack->frames);
	vec_foreach (each, &stack->runtime_frames)
		report_frame_free(&each->frame);
	vec_free(&stack->runtime_frames);
	*stack = (struct stack){0};
}

void stack_add_runtime_frame(struct stack *stack, size_t at, struct report_frame plain)
{
	size_t i = stack->runtime_frames.count++;

	vec_reserve(&stack->runtime_frames, i + 1);
	for (; i && stack->runtime_frames.items[i - 1].at > at; i--)
		stack->runtime_frames.items[i] = stack->runtime_frames.items[i - 1];
	stack->runtime_frames.items[i] = (struct runtime_frame){at, report_frame_make(plain)};
}

char *stack_generated_name(const struct stack *stack, const struct unwind_frame *frame)
{
	uint64_t site = unwind_frame_site(frame);

	return layout_find(stack->layout, site)
	               ? NULL
	               : perf_map_name_quickly(stack->pid, site, stack->perf_map_mark);
}

struct image *stack_function_at(const struct layout *layout, uint64_t addr, uint64_t *function)
{
	const struct layout_object *object = layout_find(layout, addr);
	const struct code_range *range =
	        object && object->image ? image_range_at(object->image, addr - object->bias) : NULL;

	if (!range)
		return NULL;
	*function = range->owner ? range->owner : range->addr;
	return object->image;
}
