/* Children that are not followed, but stay traced for a while and stop at system calls.
 *
 * A child that shares its parent's memory stays traced until its exec, and a traced exec gains no
 * privilege. So it is dropped just before it runs a setuid program, and so is a followed child. A
 * child that may be about to trace its parent, or be traced by it, is kept until that is unlikely:
 * see step_aside.h. */
#pragma once
#include "engine/state/tracee.h"

void unfollowed_on_birth(struct process *child, struct tracee *parent);
bool unfollowed_before_call(struct tracee *tracee); /* true if it must be dropped now */
bool unfollowed_outlasts_exec(struct process *process);

/* Ends the watch on all of them if no followed process is left. */
void unfollowed_end_if_alone(struct engine *engine);
