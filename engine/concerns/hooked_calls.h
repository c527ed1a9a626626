/* Reporting system calls from hooks, and going back to stops wherever a hook could miss one.
 *
 * A thread is *hooked* while it runs without stopping at its calls. It becomes so only as it leaves
 * a call or starts, when it has no hook behind it, and only while every system call instruction of
 * its space is known to have its hooks (tasks/call_probes.h). It may go back to stops at any
 * moment.
 *
 * A hook that reports a call's entry notes that in the thread's block. Whoever sees the call next
 * takes the note, and reports the return: the hook after it, or a stop. So each is reported once.
 *
 * A handler returns by a system call that has no hook, and perhaps straight to another one. So a
 * thread stops at its calls for as long as a signal's frame may be returned to. */
#pragma once
#include "engine/state/task.h"

#define WRITES_MEMORY_FILE "it can rewrite its code through /proc/PID/mem"

/* Whether any analysis hears of the thread's system calls, and whether it does so from hooks. */
bool hooked_calls_are_heard(const struct tracee *tracee);
bool hooked_calls_serve(const struct tracee *tracee);

/* The note of a call whose entry a hook has reported. `after` is 0 if there is none. */
struct hooked_call {
	uint64_t after; /* the end of its instruction */
	long number;
};

struct hooked_call hooked_calls_peek(const struct tracee *tracee);

/* Both take the note away. The first also has the thread stop at its calls from here on. */
struct hooked_call hooked_calls_take(struct tracee *tracee);
void hooked_calls_forget(struct tracee *tracee);

/* Whether the thread stands at a system call instruction whose entry a hook has reported. */
bool hooked_calls_is_due(struct tracee *tracee);

/* At the two stops of a call. The second may let the thread go on hooked. */
void hooked_calls_before_call(struct tracee *tracee);
void hooked_calls_after_call(struct tracee *tracee, uint64_t entry_pc);

void hooked_calls_on_delivery(struct tracee *tracee, int signal); /* after handlers_on_delivery */
void hooked_calls_on_quiet(struct tracee *tracee, bool is_first);
void hooked_calls_on_birth(struct tracee *child, const struct tracee *parent);

/* Sends every thread back to stops, until a task has found the hooks complete again. */
void hooked_calls_suspend(struct space *space);

/* At a task's beginning and end. The second is false if the task must be made again, because it
 * failed when it was to plant hooks, which the trace can do without. */
void hooked_calls_before_task(struct space_task *task);
bool hooked_calls_after_task(const struct space_task *task);
