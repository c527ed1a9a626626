#include "engine/concerns/ignored_signals.h"

#include "tracer/proc/status.h"

enum {
	STOPS_PER_SIGNAL = 32,
	STOPS_PER_CALL = 2,
	FEW_THREADS =
	        32, /* with more, interrupting them at each fork or signal would be too slow */
};

/* The signals that only a traced process is ever sent. */
static uint64_t ignored_by(const struct status *status)
{
	const uint64_t by_default = SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGURG) |
	                            SIGNAL_BIT(SIGWINCH) | SIGNAL_BIT(SIGCONT);

	return status->ignored | (by_default & ~status->caught);
}

static bool will_take_ignored(const struct tracee *tracee)
{
	struct status status;

	return status_read(tracee->tid, &status) &&
	       (status.pending & ~status.blocked & ignored_by(&status));
}

/* Whether the signal could wake one thread in vain, in a process where that is worth forestalling.
 */
static bool is_worth_forestalling(const struct tracee *tracee, int signal)
{
	const struct process *process = tracee->process;
	struct status status;

	return process->threads.count > 1 && process->threads.count <= FEW_THREADS &&
	       !process->sigtrap.is_tracked && status_read(tracee->tid, &status) &&
	       (ignored_by(&status) & SIGNAL_BIT(signal));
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

	if (process->threads.count == 1 || process->sigtrap.is_tracked || is_exiting(tracee))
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
	if (is_worth_forestalling(parent, SIGCHLD))
		stop_at_calls(parent);
}

/* More may follow. Those that the kernel aims at one thread, as it does a write's SIGPIPE, wake no
 * other. A thread that goes on waiting stays covered, since it uses up none of its stops. */
void ignored_signals_on_delivery(struct tracee *tracee, const siginfo_t *info)
{
	tracee->process->ignored_is_pending = false;
	if (info->si_code != SI_TKILL && info->si_signo != SIGPIPE &&
	    is_worth_forestalling(tracee, info->si_signo))
		stop_at_calls(tracee);
}

/* The thread is stopped anyway, so it costs little to watch the rest of this wait. */
void ignored_signals_on_restart(struct tracee *tracee)
{
	if (tracee->process->threads.count > 1)
		tracee->stops_for_ignored =
		        MAX_OF(tracee->stops_for_ignored, (unsigned)STOPS_PER_CALL);
}

void ignored_signals_on_syscall_stop(struct tracee *tracee)
{
	tracee->stops_for_ignored -= tracee->stops_for_ignored > 0;
}
