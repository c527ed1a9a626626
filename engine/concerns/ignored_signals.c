/* Signals that a process ignores, and is sent only because it is traced. They must not cut its
 * system calls short, so around them its threads stop at calls, where tracer/restart/restart.h
 * mends that.
 */
#include "engine/private.h"
#include "tracer/proc/status.h"

enum {
	WARY_STOPS = 32,
	FORESEEING_THREADS = 32, /* with more, it would make each fork too dear */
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

static void make_wary(const struct tracee *tracee)
{
	vec_foreach (other, &tracee->process->threads) {
		(*other)->wary_stops = WARY_STOPS;
		if (*other != tracee && !(*other)->stopped && !(*other)->watched)
			stop_interrupt((*other)->tid);
	}
}

/* A signal for the process wakes another thread while this one is stopped. If this one then takes
 * it, the other's call fails with EINTR and no stop, unless we have asked for one. Such signals
 * come in bursts, and not all can be seen coming, so the next few calls stop too. */
void wary_before_resume(struct tracee *tracee)
{
	struct process *process = tracee->process;

	if (process->threads.count == 1 || process->tracks_trap)
		return;
	if (!stop_has_shared_signal(tracee->tid)) {
		process->is_roused = false;
	} else if (!process->is_roused && will_take_ignored(tracee)) {
		process->is_roused = true;
		make_wary(tracee);
	}
}

/* A child's end is the one such signal that can be foreseen, which leaves no race at all. */
void wary_expect_child(struct tracee *parent)
{
	const struct process *process = parent->process;
	struct status status;

	if (process->threads.count > 1 && process->threads.count <= FORESEEING_THREADS &&
	    !process->tracks_trap && status_read(parent->tid, &status) &&
	    !(status.caught & SIGNAL_BIT(SIGCHLD)))
		make_wary(parent);
}
