/* One step of unwinding, from a frame to its caller's. Private to stacks/.
 *
 * A port supplies the three ways to take a step, unwind_frame_pointer and stack_registers. */
#pragma once
#include "stacks/stacks.h"
#include "tracer/proc/layout.h"

struct unwind_step {
	const struct stack_copy *copy;
	const struct layout_object *object; /* holds the frame's code; NULL if that has no image */
	uint64_t site;                      /* the frame's address in that image */
	struct unwind_registers registers;  /* the frame's; a step makes them its caller's */
	bool is_return;
	enum unwind_end end; /* why a step failed */
};

extern const unsigned unwind_frame_pointer; /* its number among the registers */

/* Reads a word of the stack, or says why not in step->end. */
bool unwind_read_word(struct unwind_step *step, uint64_t addr, uint64_t *word);

/* Each of these returns false, and changes no register, if it cannot find the caller. `entry` and
 * `start` come from image_frame_entry_at. */
bool unwind_by_tables(struct unwind_step *step, uint64_t entry, uint64_t start);
bool unwind_signal_frame(struct unwind_step *step);
bool unwind_without_tables(struct unwind_step *step);
