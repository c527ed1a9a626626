/* Where signals have saved registers that may be resumed later, and so must be moved with the code.
 *
 * A thread's own stack does not show a coroutine that a handler has switched away from. So before
 * the first jumps go in, the worker searches the whole process, which runs meanwhile. After that,
 * every signal passes through us, and its stack pointer says roughly where its frame will be. With
 * the threads stopped, only those places are read again. */
#pragma once
#include "engine/state/task.h"
#include "tracer/signal_frames.h"

enum contexts_search {
	CONTEXTS_KNOWN,
	CONTEXTS_SEARCHING,  /* the worker has the task, and the same step comes again */
	CONTEXTS_SPOIL_PLAN, /* the probes must be planned again */
};

/* Call it before planting, until it says that they are known. */
enum contexts_search saved_contexts_search(struct space_task *task);

/* These are for when every thread is held. The first finds what signals have saved since the
 * search. The second appends all that is known, and what may have been saved in our code. */
void saved_contexts_catch_up(const struct space_task *task);
void saved_contexts_add_frames(const struct space *space, signal_frame_vec *frames);

/* For a frame that has been moved, since its handler may switch stacks before the next hold. */
void saved_contexts_remember(struct space *space, uint64_t pc_at);

void saved_contexts_on_delivery(struct tracee *tracee);
void saved_contexts_inherit(struct saved_contexts *child, const struct saved_contexts *parent);
