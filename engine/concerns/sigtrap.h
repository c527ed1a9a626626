/* SIGTRAP's handler and mask, while a trap is planted.
 *
 * The agent's handler stands in for the target's, so that a trap does no harm once we are dead.
 * The target must not notice that. Nor must it notice that a trap makes the kernel unblock a
 * blocked SIGTRAP and reset its handler. So its threads stop at system calls, where the action and
 * the masks are tracked, and both are put back after each trap.
 *
 * The thread may be killed while an action is being put back. It is then no longer is_stopped. */
#pragma once
#include "engine/concerns/injector.h"

/* Start and end that for each process of the injector's space that has a held thread. */
void sigtrap_begin(struct injector *injector);
void sigtrap_end(struct injector *injector);
void sigtrap_end_in(struct injector *injector, struct tracee *tracee); /* for its process alone */

/* Undoes what the kernel did at a trap of ours. `signal` is SIGTRAP if one of the target's must be
 * queued again, or else 0. Returns the signal with which to resume the thread. */
int sigtrap_repair(struct tracee *tracee, int signal);
void sigtrap_restore_mask(struct tracee *tracee); /* that part of it alone */

/* For a SIGTRAP of the target's own: false if it must be dropped, because the target ignores it. */
bool sigtrap_lets_through(struct process *process, const siginfo_t *info);
bool sigtrap_is_caught(const struct process *process); /* if it is tracked */

void sigtrap_before_call(struct tracee *tracee);
void sigtrap_after_call(struct tracee *tracee);
void sigtrap_on_handler(struct tracee *tracee); /* at the first instruction of any handler */
void sigtrap_on_birth(struct tracee *child, const struct tracee *parent);
void sigtrap_after_fork(struct tracee *child); /* before it goes on from a quiet stop */
void sigtrap_after_exec(struct tracee *tracee);
