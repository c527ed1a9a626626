/* Where signals have saved registers in an address space. Each place is that of a saved pc. */
#pragma once
#include "base/map.h"
#include "tracer/signal_frames.h"

struct planning;
struct space;
struct tracee;

struct contexts {
	address_vec known; /* some may be stale, or there twice */
	struct map recent; /* the pages of the stack pointers at which signals have come since */
	bool is_complete;  /* it also has what was saved before the attach */

	/* While the worker searches, it only reads the rest, and writes the last two. */
	bool is_searching;
	unsigned errand;     /* that searched last */
	struct map searched; /* what was recent when it began */
	address_vec found;
	bool spoils_plan; /* a pc that cannot be moved is where a jump was to go */
};

void contexts_note_signal(struct tracee *tracee); /* as it is delivered */

/* Ask before planting. If false, the worker has the errand, and the same step comes again. */
bool contexts_are_ready(struct planning *planning);

/* With every thread stopped. The first finds what signals have saved since the search. The second
 * appends all that is known, and what may have been saved in our code. */
void contexts_catch_up(const struct planning *planning);
void contexts_add_frames(const struct space *space, signal_frame_vec *frames);

void contexts_inherit(struct contexts *child, const struct contexts *parent);
void contexts_free(struct contexts *contexts);
