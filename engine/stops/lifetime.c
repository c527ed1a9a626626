#include "engine/stops/lifetime.h"

#include "engine/concerns/calls_in_flight.h"
#include "engine/concerns/injector.h"
#include "engine/concerns/interrupted_calls.h"
#include "engine/concerns/sigtrap.h"
#include "engine/concerns/slots.h"
#include "engine/concerns/step_aside.h"
#include "engine/concerns/unfollowed.h"
#include "engine/stops/resume.h"

void lifetime_mute(struct process *process)
{
	if (process->muted)
		return;
	views_remember(process, process->views, &process->last_calls);
	process->muted = true;
	process->views = 0;
	process->last_calls.count = 0;
}

void lifetime_leave_views(struct process *process, uint64_t views)
{
	engine_call_vec calls = {0};

	if (!views)
		return;
	if (!process->ending && !process->space->is_released)
		calls_in_flight_list(process, &calls);
	vec_foreach (call, &process->last_calls)
		vec_push(&calls, *call);
	views_remember(process, views, &calls);
	vec_free(&calls);
	process->views &= ~views;
	process->muted = !process->views;
}

static void end_process(struct process *process, bool ended)
{
	struct engine *engine = process->engine;

	if (!process->muted && ended)
		engine_post(engine, ENGINE_PROCESS_ENDED, process->pid, process->status);
	tracee_vec waiters = step_aside_on_gone(process, ended);

	vec_foreach (waiter, &waiters)
		resume_if_unwanted(*waiter);
	vec_free(&waiters);
	lifetime_mute(process);
	vec_remove_value(&engine->processes, process);
	unfollowed_end_if_alone(engine);
	views_post_idle(engine);
	process_free(process);
}

void lifetime_forget_thread(struct tracee *tracee)
{
	slots_take_back(tracee);
	tracee_free(tracee);
}

void lifetime_end_thread(struct tracee *tracee, bool ended)
{
	struct process *process = tracee->process;

	lifetime_forget_thread(tracee);
	if (!process->threads.count)
		end_process(process, ended);
}

static void detach(struct tracee *tracee)
{
	tracee_flush(tracee);
	if (stop_detach(tracee->tid, 0))
		lifetime_end_thread(tracee, false);
	else
		tracee_on_exit(tracee); /* it was killed, and must still be waited for */
}

void lifetime_let_go(struct tracee *tracee)
{
	struct injector injector = {.space = space_of(tracee)};

	slots_clear_register(tracee);
	if (!injector.space->is_unrestored)
		sigtrap_end_in(&injector, tracee);
	injector_end(&injector);
	interrupted_calls_before_detach(tracee);
	detach(tracee);
}

void lifetime_drop(struct tracee *tracee)
{
	slots_point_at_shared(tracee);
	detach(tracee);
}
