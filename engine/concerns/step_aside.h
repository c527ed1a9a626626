/* Stepping aside for a target that uses ptrace itself.
 *
 * A thread can have only one tracer. So when a system call shows that another is wanted, sonde lets
 * the process go, and the thread makes the call again after that. The figures so far are kept, and
 * the trace lasts until the process ends. */
#pragma once
#include "engine/state/tracee.h"

/* Has the process let go, with a warning unless the reason is NULL. The reason completes
 * "process 7 ...". The second only warns. */
void step_aside(struct process *process, const char *reason);
void step_aside_warn(struct process *process, const char *reason);

/* The second is true if the thread alone must be let go, at once. */
void step_aside_before_call(struct tracee *tracee);
bool step_aside_after_call(struct tracee *tracee);

/* At a call's entry: the thread is to make the call only once its process has been let go. The
 * last is for the stop at the exit of that call. */
bool step_aside_may_postpone(const struct tracee *tracee);
void step_aside_postpone_call(struct tracee *tracee, bool is_confined);
void step_aside_rewind_postponed(struct tracee *tracee);

/* The process is no longer traced. Returns the threads that were waiting for that, in a list that
 * the caller frees. */
tracee_vec step_aside_on_gone(struct process *process, bool ended);

/* Looks for the end of the processes that were let go. Returns when to call it again, or 0. */
uint64_t step_aside_poll(struct engine *engine);
