#include "engine/concerns/ignored_signals.h"

#include "tracer/proc/status.h"

enum {
	STOPS_PER_SIGNAL = 32,
	MOST_THREADS_AT_FORK = 32, /* with more, interrupting them would slow each fork too much */
};

/* Whether the thread is about to take a signal that only a traced process is ever sent. */
static bool will_take_ignored(const struct tracee *tracee)
{
	const uint64_t by_default = SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGURG) |
	                            SIGNAL_BIT(SIGWINCH) | SIGNAL_BIT(SIGCONT);
	struct status status;

	return status_read(tracee->tid, &status) &&
	       (status.pending & ~status.blocked &
	        (status.ignored | (by_default & ~status.caught)));
}

static void stop_at_calls(const struct tracee *tracee)
{
	vec_foreach (other, &tracee->process->threads) {
		(*other)->stops_for_ignored = STOPS_PER_SIGNAL;
		if (*other != tracee && !is_stopped(*other) && !(*other)->stops_at_calls)
			stop_interrupt((*other)->tid);
	}
}

/* While this thread is stopped, a signal for the process wakes another. If this one then takes the
 * signal, the other's call fails with EINTR and no stop, unless we have asked for one. Such signals
 * come in bursts, and not all can be seen coming, so the next few calls stop too. */
void ignored_signals_before_resume(struct tracee *tracee)
{
	struct process *process = tracee->process;

	if (process->threads.count == 1 || process->sigtrap.is_tracked)
		return;
	if (!stop_has_shared_signal(tracee->tid)) {
		process->ignored_is_pending = false;
	} else if (!process->ignored_is_pending && will_take_ignored(tracee)) {
		process->ignored_is_pending = true;
		stop_at_calls(tracee);
	}
}

/* The SIGCHLD of a child's end is the one such signal that can be foreseen, so for it there is no
 * race at all. */
void ignored_signals_on_fork(struct tracee *parent)
{
	const struct process *process = parent->process;
	struct status status;

	if (process->threads.count > 1 && process->threads.count <= MOST_THREADS_AT_FORK &&
	    !process->sigtrap.is_tracked && status_read(parent->tid, &status) &&
	    !(status.caught & SIGNAL_BIT(SIGCHLD)))
		stop_at_calls(parent);
}

void ignored_signals_on_delivery(struct tracee *tracee)
{
	tracee->process->ignored_is_pending = false;
}

void ignored_signals_on_syscall_stop(struct tracee *tracee)
{
	tracee->stops_for_ignored -= tracee->stops_for_ignored > 0;
}
