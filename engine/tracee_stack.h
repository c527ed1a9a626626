/* Copies the stack of the thread that an engine callback is about. */
#pragma once
#include "engine/analysis.h"
#include "stacks/stacks.h"

static inline size_t tracee_read_stack(void *tracee, uint64_t addr, void *out, size_t size)
{
	return tracee_read(tracee, addr, out, size);
}

/* Returns false, and zeroes the copy, if the thread has no registers to give. */
static inline bool tracee_copy_stack(struct tracee *tracee, struct stack_copy *out)
{
	struct layout *layout = tracee_layout(tracee);
	struct registers registers;

	*out = (struct stack_copy){0};
	if (layout && tracee_registers(tracee, &registers))
		*out = stack_copy_take(tracee_pid(tracee), tracee_tid(tracee), layout, &registers,
		                       tracee_read_stack, tracee);
	return out->layout;
}
