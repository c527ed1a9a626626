/* The callbacks with which an analysis follows the CPU time of threads. */
#include "engine/ticks.h"

#include "base/clock.h"
#include "engine/private.h"

void ticks_run(struct engine *engine, uint64_t now_ns)
{
	engine->next_tick_ns = 0;
	vec_foreach (analysis, &engine->analyses) {
		uint64_t due_ns = analysis->tick ? analysis->tick(analysis->context, now_ns) : 0;

		if (due_ns && (!engine->next_tick_ns || due_ns < engine->next_tick_ns))
			engine->next_tick_ns = due_ns;
	}
}

static void run_now(struct engine *engine, void *context)
{
	(void)context;
	ticks_run(engine, clock_now_ns());
}

void ticks_run_now(struct engine *engine)
{
	engine_try_job(engine, run_now, NULL);
}

bool ticks_interrupt(struct engine *engine, pid_t tid)
{
	struct tracee *tracee = map_get(&engine->tracees, (uint64_t)tid);

	if (!tracee || tracee->stopped || tracee->exiting || tracee->process->muted)
		return false;
	if (!tracee->is_awaited_by_tick) {
		tracee->is_awaited_by_tick = true;
		hold_tracee(tracee);
	}
	return true;
}

bool ticks_found_waiting(struct tracee *tracee)
{
	return cpu_will_restart(tracee_cpu(tracee));
}

void ticks_on_quiet(struct tracee *tracee)
{
	if (!tracee->is_awaited_by_tick)
		return;
	tracee->is_awaited_by_tick = false;
	vec_foreach (analysis, &engine_of(tracee)->analyses)
		if (analysis->interrupted)
			analysis->interrupted(analysis->context, tracee);
}

void ticks_on_end(struct tracee *tracee)
{
	const struct process *process = tracee->process;

	vec_foreach (analysis, &process->engine->analyses)
		if (analysis->reaped && !process->muted)
			analysis->reaped(analysis->context, process->pid, tracee->tid,
			                 process->threads.count == 1);
}
