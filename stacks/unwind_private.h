/* One step of unwinding, and the ways to take it. Private to the unwinder. */
#pragma once
#include "stacks/unwind.h"
#include "tracer/proc/layout.h"

struct unwind_step {
	const struct layout *layout;
	const struct stack_copy *stack;
	const struct layout_object *object; /* that holds the frame's code, if it has an image */
	uint64_t site;                      /* there, in the image */
	struct unwind_registers registers;  /* the frame's; a step makes them its caller's */
	bool is_return;
	enum unwind_end end; /* why a step failed */
};

/* Reads a word of the stack, or says why not in step->end. */
bool unwind_read_word(struct unwind_step *step, uint64_t addr, uint64_t *word);

/* Each of these returns false, and changes no register, if it cannot find the caller. */
bool unwind_by_tables(struct unwind_step *step, uint64_t entry, uint64_t start);
bool unwind_signal_frame(struct unwind_step *step);
bool unwind_without_tables(struct unwind_step *step);
