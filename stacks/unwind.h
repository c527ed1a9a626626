/* Turns a thread's registers and a copy of its stack into its chain of calls. It needs no frame
 * pointers and never touches the process, so any thread may call it, also after the target has
 * gone. The first stack through an object reads that object's unwind tables. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "symbols/image.h"
#include "symbols/registers.h"

struct layout;

enum {
	UNWIND_DEPTH_MAX = 256,
	UNWIND_ALL_REGISTERS = (1 << REGISTER_GENERAL_COUNT) - 1,
};

struct unwind_registers {
	uint64_t value[REGISTER_GENERAL_COUNT]; /* by enum dwarf_register */
	uint32_t known; /* a bit for each; REGISTER_PC and REGISTER_SP must be among them */
};

struct stack_copy {
	struct unwind_registers registers;
	uint64_t start; /* where bytes were, usually the stack pointer */
	const uint8_t *bytes;
	size_t size;
	image_reader *read; /* for what the copy lacks, if the stack is still there; may be NULL */
	void *context;
};

struct unwind_frame {
	uint64_t pc, sp;
	bool is_return; /* pc is a return address, so the call itself is just before it */
};

/* The address that tells a frame's function and line. */
static inline uint64_t unwind_frame_site(const struct unwind_frame *frame)
{
	return frame->pc - frame->is_return;
}

enum unwind_end {
	UNWIND_COMPLETE,       /* at the thread's first function, or at code that gives no way on */
	UNWIND_CUT_SHORT,      /* the copy or the room for frames ran out */
	UNWIND_NEEDS_REGISTERS /* the next frame hangs on a register that is not known */
};

/* Fills frames, innermost first, and returns their number: 1 or more. `end` may be NULL. */
size_t unwind_stack(const struct layout *layout, const struct stack_copy *stack,
                    struct unwind_frame *frames, size_t capacity, enum unwind_end *end);
