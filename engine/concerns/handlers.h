/* Whether a thread may be in a signal handler, with saved registers that lead back into code. */
#pragma once
#include "engine/state/tracee.h"
#include "tracer/signal_frames.h"

void handlers_on_birth(struct tracee *child, const struct tracee *parent, bool shares_memory);
void handlers_on_delivery(struct tracee *tracee, int signal);
void handlers_after_call(struct tracee *tracee);
void handlers_on_quiet(struct tracee *tracee); /* which may be at a handler's first instruction */

/* Appends the signal frames on the stack of a thread that is held or passed over. */
void handlers_find_frames(struct tracee *tracee, uint64_t sp, signal_frame_vec *frames);
