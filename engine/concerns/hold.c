#include "engine/concerns/hold.h"

#include "engine/concerns/signal_order.h"
#include "engine/state/task.h"

bool hold_is_wanted(const struct tracee *tracee)
{
	const struct space *space = space_of(tracee);
	const struct stall *stall = &space->hold.stall;

	if (is_exiting(tracee) || (space->hold.spares_vforks && (tracee->process->borrows_space ||
	                                                         signal_order_is_owed(tracee))))
		return false;
	return space->hold.wants_all || space->is_released || tracee->hold.reasons ||
	       tracee->step_aside.awaited || (stall->awaits_thread && stall->tid == tracee->tid) ||
	       (tracee->hold.awaited_task > space->tasks.done && !stall->is_overdue);
}

void hold_interrupt(struct tracee *tracee)
{
	if (!is_held(tracee) && hold_is_wanted(tracee))
		stop_interrupt(tracee->tid);
}

void hold_add_reason(struct tracee *tracee, enum hold_reason reason)
{
	tracee->hold.reasons |= reason;
	hold_interrupt(tracee);
}

void hold_remove_reason(struct tracee *tracee, enum hold_reason reason)
{
	tracee->hold.reasons &= ~reason;
}

void hold_await_task(struct tracee *tracee, enum task_goal goals)
{
	struct space *space = space_of(tracee);

	space->tasks.goals |= goals;
	tracee->hold.awaited_task = space->tasks.begun + 1;
	if (space->tasks.current)
		task_hasten(space->tasks.current);
}

void hold_owe_group_stop(struct tracee *tracee, bool is_owed)
{
	tracee->hold.owes_group_stop = is_owed;
}
