/* Keeping real-time signals in order.
 *
 * A real-time signal that is queued again goes behind those that came after it. So `owed` has the
 * true order of what each thread has taken and not been given, and each delivery takes its first.
 * One from the process's queue may come back to another thread, which is given it instead. */
#include <string.h>

#include "engine/private.h"

enum {
	FIRST_QUEUED_SIGNAL = 32
};

bool order_is_kept(const siginfo_t *info)
{
	return info->si_signo >= FIRST_QUEUED_SIGNAL && info->si_code != SI_TIMER &&
	       info->si_code != SI_TKILL;
}

/* Returns the thread that first took it. */
pid_t order_note_arrival(const struct tracee *tracee, const siginfo_t *info)
{
	struct process *process = tracee->process;
	struct queued_signal *found = NULL;

	vec_foreach (queued, &process->requeued)
		if (!memcmp(&queued->info, info, sizeof(*info)) && // NOLINT: no padding
		    (!found || queued->taker == tracee->tid))
			found = queued;
	if (!found) {
		vec_push(&process->owed, (struct queued_signal){tracee->tid, *info});
		return tracee->tid;
	}
	pid_t taker = found->taker;

	vec_swap_remove(&process->requeued, (size_t)(found - process->requeued.items));
	return taker;
}

void order_take_first(struct tracee *tracee, pid_t taker, siginfo_t *info)
{
	struct process *process = tracee->process;

	vec_foreach (owed, &process->owed) {
		if (owed->taker != taker || owed->info.si_signo != info->si_signo)
			continue;
		*info = owed->info;
		memmove(owed, owed + 1, (size_t)(vec_last(&process->owed) - owed) * sizeof(*owed));
		process->owed.count--;
		stop_set_info(tracee->tid, info);
		return;
	}
}

bool order_is_owed(const struct tracee *tracee)
{
	vec_foreach (owed, &tracee->process->owed)
		if (owed->taker == tracee->tid)
			return true;
	return false;
}
