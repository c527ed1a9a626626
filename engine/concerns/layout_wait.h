/* Reading the layout of a process that has just made an exec, or is about to end, before the
 * analyses hear of that. Opening its files can take any time, so the worker does it. The thread is
 * left at its stop meanwhile, and counts as running. */
#pragma once
#include "engine/state/tracee.h"

/* Goes on with the stop. `is_lost` means that the thread has been killed since, and is at a later
 * stop, so it must not be resumed. */
typedef void layout_wait_sequel(struct tracee *tracee, int detail, bool is_lost);

/* The thread's stop must have been collected. */
void layout_wait_begin(struct tracee *tracee, layout_wait_sequel *sequel, int detail);

/* Goes on with each stop whose layout has been read. True if there was one. */
bool layout_wait_finish(struct engine *engine);

void layout_wait_on_lost(struct tracee *tracee);  /* does nothing unless it was waiting */
void layout_wait_free_all(struct engine *engine); /* once the worker has ended */
