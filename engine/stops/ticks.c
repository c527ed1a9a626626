#include "engine/stops/ticks.h"

#include <unistd.h>

#include "base/clock.h"
#include "breakpoints/patch/leave_probe.h"
#include "engine/concerns/hold.h"
#include "engine/costs/costs.h"
#include "engine/ticks.h"
#include "tracer/proc/activity.h"

/* The ptrace thread's last sleep. */
static _Thread_local struct {
	bool is_timed, timed_out;
	struct activity_turns before;
} last_sleep;

void ticks_time_waking(void)
{
	last_sleep.is_timed = true;
}

void ticks_before_sleep(void)
{
	last_sleep.before = last_sleep.is_timed ? activity_turns(getpid(), gettid())
	                                        : (struct activity_turns){0};
}

void ticks_after_sleep(bool timed_out)
{
	last_sleep.timed_out = timed_out;
}

uint64_t ticks_queued_ns(void)
{
	if (!last_sleep.timed_out || !last_sleep.before.arrivals)
		return UINT64_MAX;
	return activity_turns(getpid(), gettid()).queued_ns - last_sleep.before.queued_ns;
}

void ticks_run(struct engine *engine, uint64_t now_ns)
{
	last_sleep.is_timed = false;
	engine->next_tick_ns = costs_tick(engine, now_ns);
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
	jobs_try(engine, run_now, NULL);
}

void ticks_run_soon(struct engine *engine)
{
	engine->view.whole->next_tick_ns = clock_now_ns();
}

bool ticks_interrupt(struct engine *engine, pid_t tid)
{
	struct tracee *tracee = tracee_find(engine->view.whole, tid);

	if (!tracee || is_stopped(tracee) || is_exiting(tracee) || tracee->process->muted)
		return false;
	if (!(tracee->hold.reasons & HOLD_FOR_TICK))
		hold_add_reason(tracee, HOLD_FOR_TICK);
	return true;
}

bool ticks_found_waiting(struct tracee *tracee)
{
	return cpu_will_restart(tracee_cpu(tracee));
}

bool ticks_found_in_hook(const struct tracee *tracee)
{
	return tracee->tick_found_hook;
}

void ticks_before_leaving_probe(struct tracee *tracee)
{
	if (tracee->hold.reasons & HOLD_FOR_TICK)
		tracee->tick_found_hook |=
		        leave_probe_is_in_hook(patch_set_of(tracee), cpu_pc(tracee_cpu(tracee)));
}

void ticks_on_quiet(struct tracee *tracee)
{
	if (!(tracee->hold.reasons & HOLD_FOR_TICK))
		return;
	hold_remove_reason(tracee, HOLD_FOR_TICK);
	vec_foreach (analysis, &engine_of(tracee)->analyses)
		if (analysis->interrupted && views_show(tracee->process, analysis))
			analysis->interrupted(analysis->context, tracee);
	tracee->tick_found_hook = false;
}
