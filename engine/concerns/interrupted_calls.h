/* System calls that a stop has cut short: the engine's side of tracer/restart/restart.h. */
#pragma once
#include "engine/state/tracee.h"

/* These restart such a call. The first is true if it changed the registers. The second is for a
 * quiet stop, and is false if the thread has been killed. */
bool interrupted_calls_mend(struct tracee *tracee, int signal);
bool interrupted_calls_on_quiet(struct tracee *tracee);

void interrupted_calls_note_waits(struct space *space); /* before its threads are interrupted */
void interrupted_calls_before_detach(struct tracee *tracee);
