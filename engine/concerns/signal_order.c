#include "engine/concerns/signal_order.h"

#include <string.h>

enum {
	FIRST_QUEUED_SIGNAL = 32
};

pid_t signal_order_on_arrival(const struct tracee *tracee, const siginfo_t *info)
{
	struct signal_order *order = &tracee->process->signal_order;
	struct queued_signal *found = NULL;

	if (info->si_signo < FIRST_QUEUED_SIGNAL || info->si_code == SI_TIMER ||
	    info->si_code == SI_TKILL)
		return 0;
	vec_foreach (queued, &order->requeued)
		if (!memcmp(&queued->info, info, sizeof(*info)) && // NOLINT: no padding
		    (!found || queued->taker == tracee->tid))
			found = queued;
	if (!found) {
		vec_push(&order->owed, (struct queued_signal){tracee->tid, *info});
		return tracee->tid;
	}
	pid_t taker = found->taker;

	vec_swap_remove(&order->requeued, (size_t)(found - order->requeued.items));
	return taker;
}

void signal_order_on_requeue(const struct tracee *tracee, pid_t taker, const siginfo_t *info)
{
	vec_push(&tracee->process->signal_order.requeued, (struct queued_signal){taker, *info});
}

void signal_order_take_first(struct tracee *tracee, pid_t taker, siginfo_t *info)
{
	struct signal_order *order = &tracee->process->signal_order;

	vec_foreach (owed, &order->owed) {
		if (owed->taker != taker || owed->info.si_signo != info->si_signo)
			continue;
		*info = owed->info;
		memmove(owed, owed + 1, (size_t)(vec_last(&order->owed) - owed) * sizeof(*owed));
		order->owed.count--;
		stop_set_info(tracee->tid, info);
		return;
	}
}

bool signal_order_is_owed(const struct tracee *tracee)
{
	vec_foreach (owed, &tracee->process->signal_order.owed)
		if (owed->taker == tracee->tid)
			return true;
	return false;
}
