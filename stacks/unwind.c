#include "stacks/unwind_private.h"

#include <string.h>

enum {
	LOWEST_CODE = 1 << 16, /* Linux maps nothing below this */
	ADDRESS_BITS = 56,
};

bool unwind_read_word(struct unwind_step *step, uint64_t addr, uint64_t *word)
{
	const struct stack_copy *stack = step->stack;
	uint64_t offset = addr - stack->start;

	if (offset < stack->size && stack->size - offset >= sizeof(*word)) {
		memcpy(word, stack->bytes + offset, sizeof(*word));
		return true;
	}
	if (stack->read && stack->read(stack->context, addr, word, sizeof(*word)))
		return true;
	step->end = UNWIND_CUT_SHORT;
	return false;
}

static bool step_out(struct unwind_step *step)
{
	uint64_t site = step->registers.value[REGISTER_PC] - step->is_return, start;
	uint64_t sp = step->registers.value[REGISTER_SP];
	const struct layout_object *object = layout_find(step->layout, site);

	step->object = object && object->image ? object : NULL;
	step->site = step->object ? site - step->object->bias : 0;
	step->end = UNWIND_COMPLETE;
	if (unwind_signal_frame(step)) { /* which may lead to another stack */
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
	/* Only a frame that keeps its return address in a register, as vfork does, has no size. */
	return pc >= LOWEST_CODE && !(pc >> ADDRESS_BITS) &&
	       (step->registers.value[REGISTER_SP] != sp || pc - 1 != site);
}

size_t unwind_stack(const struct layout *layout, const struct stack_copy *stack,
                    struct unwind_frame *frames, size_t capacity, enum unwind_end *end)
{
	struct unwind_step step = {.layout = layout, .stack = stack, .registers = stack->registers};
	size_t count = 0;

	do {
		if (count == capacity) {
			step.end = UNWIND_CUT_SHORT;
			break;
		}
		frames[count++] =
		        (struct unwind_frame){step.registers.value[REGISTER_PC],
		                              step.registers.value[REGISTER_SP], step.is_return};
	} while (step_out(&step));
	if (end)
		*end = step.end;
	return count;
}
