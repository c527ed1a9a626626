#include "engine/tasks/arm_and_detach.h"

#include <stdio.h>

#include "base/clock.h"
#include "engine/concerns/calls_in_flight.h"
#include "engine/stops/family.h"
#include "engine/stops/lifetime.h"
#include "engine/stops/stop_loop.h"
#include "engine/tasks/hold_all.h"

#define LAST_THREADS_PATIENCE_NS NS_PER_S

enum {
	CAUSE_SIZE = 200
};

/* ---- On the ptrace thread ---- */

static void begin(struct engine *engine, enum wait_for what)
{
	struct caller_wait *wait = &engine->caller_wait;

	pthread_mutex_lock(&engine->lock);
	*wait = (struct caller_wait){.what = what, .has_armed = wait->has_armed};
	pthread_mutex_unlock(&engine->lock);
}

static void end(struct engine *engine)
{
	vec_foreach (process, &engine->processes)
		(*process)->is_awaited = false;
	pthread_mutex_lock(&engine->lock);
	engine->caller_wait.what = WAIT_FOR_NOTHING;
	engine->caller_wait.is_over = true;
	pthread_cond_broadcast(&engine->changed);
	pthread_mutex_unlock(&engine->lock);
}

static void begin_arming(struct engine *engine, void *context)
{
	uint64_t views = *(const uint64_t *)context;

	begin(engine, WAIT_FOR_PROBES);
	vec_foreach (each, &engine->processes) {
		struct process *process = *each;
		struct space *space = process->space;

		if (!process->muted && !(process->views & views))
			continue;
		process->is_awaited = views_have_left(process);
		if (process->launched || space->is_released || (space->tasks.goals & TASK_RELEASE))
			continue;
		space->tasks.goals |= TASK_LAYOUT | TASK_CHOOSE;
		space->first_awaited_task = space->tasks.begun + 1;
		process->is_awaited = !process->muted;
	}
}

bool caller_wait_on_task(struct space *space, unsigned number, const struct error *error)
{
	struct engine *engine = space->engine;
	bool was_awaited = false;

	if (number < space->first_awaited_task)
		return false;
	vec_foreach (process, &space->processes) {
		was_awaited |= (*process)->is_awaited;
		(*process)->is_awaited = false;
	}
	engine->caller_wait.has_armed = true;
	pthread_mutex_lock(&engine->lock);
	if (was_awaited && error && !engine->caller_wait.has_failed) {
		engine->caller_wait.has_failed = true;
		engine->caller_wait.error = *error;
	}
	pthread_mutex_unlock(&engine->lock);
	return was_awaited;
}

/* Once some process has probes, a stall is a warning. Until then it is shown to the caller of
 * engine_arm, who decides whether to go on waiting. */
static void tell_of_stall(struct space *space)
{
	struct engine *engine = space->engine;
	char cause[CAUSE_SIZE];

	hold_all_explain_stall(&space->hold.stall, cause, sizeof(cause));
	if (engine->caller_wait.has_armed) {
		engine_warn(engine, space->hold.stall.pid,
		            "%s, so its probes can be changed only when that ends", cause);
		return;
	}
	pthread_mutex_lock(&engine->lock);
	error_set(&engine->caller_wait.error, "%s", cause);
	engine->caller_wait.stalled_since_ns = space->hold.stall.since_ns;
	pthread_mutex_unlock(&engine->lock);
}

static void check_arming(struct engine *engine)
{
	vec_foreach (each, &engine->processes) {
		const struct process *process = *each;
		const struct space *space = process->space;

		if (process->is_awaited && space_any_thread(space) && !space->is_released &&
		    !(space->hold.stall.is_overdue && engine->caller_wait.has_armed))
			return;
	}
	vec_foreach (process, &engine->processes) {
		if (!(*process)->is_awaited || !(*process)->space->hold.stall.is_overdue)
			continue;
		tell_of_stall((*process)->space);
		pthread_mutex_lock(&engine->lock);
		engine->caller_wait.has_put_off = true;
		pthread_mutex_unlock(&engine->lock);
	}
	end(engine);
}

static void begin_detaching(struct engine *engine, void *context)
{
	(void)context;
	begin(engine, WAIT_FOR_DETACH);
	engine->detaching = true;
	vec_foreach (space, &engine->spaces)
		if (!(*space)->is_released)
			(*space)->tasks.goals = TASK_RELEASE;
}

/* For a process that is still traced when the detach stops waiting for it. */
static void leave_behind(struct process *process)
{
	struct space *space = process->space;
	const struct tracee *tracee = space_any_thread(space);
	char cause[CAUSE_SIZE];

	if (!space->is_released)
		calls_in_flight_keep(process);
	if (tracee && !process->borrows_space) {
		struct stall last = {.cause = tracee->run == TRACEE_IN_VFORK ? STALL_VFORK
		                                                             : STALL_BLOCKED,
		                     .pid = process->pid,
		                     .tid = tracee->tid};

		hold_all_explain_stall(space->is_released ? &last : &space->hold.stall, cause,
		                       sizeof(cause));
		engine_warn(process->engine, process->pid,
		            "%s, so sonde's daemon stays until it can %s", cause,
		            space->is_released ? "let that thread go" : "remove the probes");
	}
	lifetime_mute(process);
}

/* A thread that was passed over is let go when it stops, which is often soon. */
static void check_detaching(struct engine *engine)
{
	struct caller_wait *wait = &engine->caller_wait;
	uint64_t now_ns = clock_now_ns();
	bool has_last_threads = false;

	vec_foreach (space, &engine->spaces) /* the worker is about to drop a cancelled task */
		has_last_threads |= (*space)->tasks.current != NULL;
	vec_foreach (process, &engine->processes) {
		const struct space *space = (*process)->space;

		if (space->is_released || !space_any_thread(space)) {
			has_last_threads = true;
		} else if (!space->hold.stall.is_overdue ||
		           space->hold.stall.cause == STALL_VFORK) {
			wait->give_up_ns = 0;
			return;
		}
	}
	if (!wait->give_up_ns)
		wait->give_up_ns = now_ns + LAST_THREADS_PATIENCE_NS;
	if (has_last_threads && now_ns < wait->give_up_ns) {
		stop_loop_wake_by(engine, wait->give_up_ns);
		return;
	}
	family_free_orphans(engine, true);
	vec_foreach (process, &engine->processes)
		leave_behind(*process);
	end(engine);
}

void caller_wait_check(struct engine *engine)
{
	bool is_any_stalled = false;

	vec_foreach (each, &engine->spaces) {
		struct space *space = *each;

		is_any_stalled |= space->hold.stall.is_overdue;
		if (space->hold.stall.is_overdue && !space->hold.stall.was_told &&
		    !engine->detaching && !(space->tasks.goals & TASK_RELEASE))
			tell_of_stall(space);
	}
	if (!is_any_stalled && engine->caller_wait.stalled_since_ns) {
		pthread_mutex_lock(&engine->lock);
		engine->caller_wait.stalled_since_ns = 0;
		pthread_mutex_unlock(&engine->lock);
	}
	bool has_stragglers = false;

	if (engine->detaching)
		vec_foreach (space, &engine->spaces)
			has_stragglers |= (*space)->tasks.current || space_any_thread(*space);
	engine->has_stragglers = has_stragglers;
	if (engine->caller_wait.what == WAIT_FOR_PROBES)
		check_arming(engine);
	else if (engine->caller_wait.what == WAIT_FOR_DETACH)
		check_detaching(engine);
}

/* ---- On the caller's thread ---- */

/* Asks the daemon whether to go on waiting, and tells it of any stall. The caller holds the
 * lock. */
static bool may_wait_on(struct engine *engine, const struct engine_options *options,
                        struct error *err)
{
	struct caller_wait *wait = &engine->caller_wait;
	uint64_t since_ns = wait->stalled_since_ns;
	struct error stall = wait->error;

	if (jobs_are_blocked(engine)) {
		since_ns = engine->injecting_since_ns;
		error_set(&stall, "a traced process does not run, and may have been frozen");
	}
	pthread_mutex_unlock(&engine->lock);
	bool may = !options->may_wait ||
	           options->may_wait(options->context, since_ns ? stall.message : NULL, since_ns);

	pthread_mutex_lock(&engine->lock);
	if (!may && since_ns)
		error_set(err, "the probes could not go in: %.400s", stall.message);
	else if (!may)
		error_set(err, "interrupted before the probes were in");
	return may;
}

static bool arm(struct engine *engine, uint64_t views, const struct engine_options *options,
                struct error *err)
{
	struct caller_wait *wait = &engine->caller_wait;

	if (!jobs_try(engine, begin_arming, &views))
		return error_set(err, "a traced process does not run, and may have been frozen");
	pthread_mutex_lock(&engine->lock);
	for (bool may_wait = true; !wait->is_over && may_wait;) {
		jobs_await_change(engine);
		may_wait = wait->is_over || may_wait_on(engine, options, err);
	}
	bool armed = wait->is_over && !wait->has_failed;

	if (wait->has_failed && err)
		*err = wait->error;
	pthread_mutex_unlock(&engine->lock);
	return armed;
}

bool engine_arm(struct engine *engine, struct error *err)
{
	return arm(engine->view.whole, engine->view.bit, &engine->options, err);
}

/* The view's own patience has ended with its trace, so the whole engine's counts. */
bool caller_wait_for_leaving(struct engine *view)
{
	return arm(view->view.whole, view->view.bit, &view->view.whole->options, NULL);
}

bool engine_has_put_off_arming(struct engine *engine)
{
	engine = engine->view.whole;
	pthread_mutex_lock(&engine->lock);
	bool has_put_off = engine->caller_wait.has_put_off;

	pthread_mutex_unlock(&engine->lock);
	return has_put_off;
}

void engine_detach(struct engine *engine)
{
	bool is_over = false;

	if (jobs_try(engine, begin_detaching, NULL)) {
		pthread_mutex_lock(&engine->lock);
		while (!(is_over = engine->caller_wait.is_over) && !jobs_are_blocked(engine))
			jobs_await_change(engine);
		pthread_mutex_unlock(&engine->lock);
	}
	if (!is_over)
		engine_warn(engine, 0,
		            "a traced process does not run, and may have been frozen, so sonde's "
		            "daemon stays until it can remove the probes");
}

bool engine_lingers(const struct engine *engine)
{
	return engine->has_stragglers || jobs_are_blocked(engine);
}

void caller_wait_until_all_are_gone(struct engine *engine)
{
	jobs_run(engine, begin_detaching, NULL);
	pthread_mutex_lock(&engine->lock);
	while (!engine->caller_wait.is_over || engine->has_stragglers)
		jobs_await_change(engine);
	pthread_mutex_unlock(&engine->lock);
}
