/* Where signals have saved registers that may be resumed later, and so must be moved with the code.
 *
 * A thread's own stack does not show a coroutine that a handler has switched away from. So before
 * the first jumps go in, the worker searches the whole process, which runs meanwhile. After that,
 * every signal passes through us, and its stack pointer says roughly where its frame will be. With
 * the threads stopped, only those places are read again.
 *
 * A handler may instead copy the registers elsewhere, or keep the pc alone, behind the search's
 * back. That matters only if its signal came where a jump is about to go, so that is checked last,
 * with the threads stopped. What the first search took for such a pc is kept for later plans. */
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
 * search, and is false if a pc that cannot be moved may lie under one of the plan's jumps. The
 * second appends all that is known, and what may have been saved in our code. */
bool saved_contexts_catch_up(const struct space_task *task);
void saved_contexts_add_frames(const struct space *space, signal_frame_vec *frames);

/* For a frame that has been moved, since its handler may switch stacks before the next hold. */
void saved_contexts_remember(struct space *space, uint64_t pc_at);

/* If the first is true, call the second after the thread's next returns from a handler, until it is
 * true too. */
bool saved_contexts_on_delivery(struct tracee *tracee, int signal);
bool saved_contexts_on_return(struct tracee *tracee);

void saved_contexts_on_unload(struct space *space, const struct object *object);
void saved_contexts_inherit(struct saved_contexts *child, const struct saved_contexts *parent,
                            bool is_followed);
