/* engine_arm and engine_detach, which give every space an errand and wait for them.
 *
 * Neither waits for ever for a process that cannot be stopped. The user is told what holds it up,
 * and its errand stays, to be done when it can be. */
#include <stdio.h>

#include "base/clock.h"
#include "engine/private.h"

#define LAST_THREADS_PATIENCE_NS NS_PER_S

enum {
	CAUSE_SIZE = 200
};

/* ---- On the ptrace thread ---- */

static void begin(struct engine *engine, enum wait_for what)
{
	struct waiting *waiting = &engine->waiting;

	pthread_mutex_lock(&engine->lock);
	*waiting = (struct waiting){.what = what, .has_armed = waiting->has_armed};
	pthread_mutex_unlock(&engine->lock);
}

static void end(struct engine *engine)
{
	vec_foreach (process, &engine->processes)
		(*process)->is_awaited = false;
	pthread_mutex_lock(&engine->lock);
	engine->waiting.what = WAIT_FOR_NOTHING;
	engine->waiting.is_over = true;
	pthread_cond_broadcast(&engine->changed);
	pthread_mutex_unlock(&engine->lock);
}

static void begin_arming(struct engine *engine, void *context)
{
	(void)context;
	begin(engine, WAIT_FOR_PROBES);
	vec_foreach (each, &engine->processes) {
		struct process *process = *each;
		struct space *space = process->space;

		if (process->launched || space->is_released || (space->errands & ERRAND_RELEASE))
			continue;
		space->errands |= ERRAND_LAYOUT | ERRAND_CHOOSE;
		space->first_awaited_errand = space->errands_begun + 1;
		process->is_awaited = !process->muted;
	}
}

bool waiting_on_errand(struct space *space, unsigned number, const struct error *error)
{
	struct engine *engine = space->engine;
	bool was_awaited = false;

	if (!number || number < space->first_awaited_errand)
		return false;
	vec_foreach (process, &space->processes) {
		was_awaited |= (*process)->is_awaited;
		(*process)->is_awaited = false;
	}
	engine->waiting.has_armed = true;
	pthread_mutex_lock(&engine->lock);
	if (was_awaited && error && !engine->waiting.has_failed) {
		engine->waiting.has_failed = true;
		engine->waiting.error = *error;
	}
	pthread_mutex_unlock(&engine->lock);
	return was_awaited;
}

/* While no process has probes there is nothing to report on, so that wait is only remarked on. */
static void tell_of_stall(struct space *space)
{
	struct engine *engine = space->engine;
	char cause[CAUSE_SIZE];

	space->stall.was_told = true;
	hold_explain_stall(&space->stall, cause, sizeof(cause));
	if (engine->waiting.has_armed) {
		engine_warn(engine, space->stall.pid,
		            "%s, so its probes can be changed only when that ends", cause);
		return;
	}
	pthread_mutex_lock(&engine->lock);
	error_set(&engine->waiting.error, "%s", cause);
	engine->waiting.stalled_since_ns = space->stall.since_ns;
	pthread_mutex_unlock(&engine->lock);
}

static void check_arming(struct engine *engine)
{
	vec_foreach (each, &engine->processes) {
		const struct process *process = *each;
		const struct space *space = process->space;

		if (process->is_awaited && space_any_thread(space) && !space->is_released &&
		    !(space->stall.is_overdue && engine->waiting.has_armed))
			return;
	}
	vec_foreach (process, &engine->processes)
		if ((*process)->is_awaited && (*process)->space->stall.is_overdue)
			tell_of_stall((*process)->space);
	end(engine);
}

static void begin_detaching(struct engine *engine, void *context)
{
	(void)context;
	begin(engine, WAIT_FOR_DETACH);
	engine->detaching = true;
	vec_foreach (space, &engine->spaces)
		if (!(*space)->is_released)
			(*space)->errands = ERRAND_RELEASE;
}

static void leave_behind(struct process *process)
{
	const struct space *space = process->space;
	const struct tracee *tracee = space_any_thread(space);
	char cause[CAUSE_SIZE];

	if (!space->is_released && !process->muted && !process->ending)
		calls_list(process, &process->last_calls);
	if (tracee && !process->borrower) {
		struct stall last = {.cause = tracee->in_vfork ? STALL_VFORK : STALL_BLOCKED,
		                     .pid = process->pid,
		                     .tid = tracee->tid};

		hold_explain_stall(space->is_released ? &last : &space->stall, cause,
		                   sizeof(cause));
		engine_warn(process->engine, process->pid,
		            "%s, so sonde's daemon stays until it can %s", cause,
		            space->is_released ? "let that thread go" : "remove the probes");
	}
	process_mute(process);
}

/* A thread that was passed over is let go when it stops, which is often soon. */
static void check_detaching(struct engine *engine)
{
	struct waiting *waiting = &engine->waiting;
	uint64_t now_ns = clock_now_ns();
	bool has_last_threads = false;

	vec_foreach (space, &engine->spaces) /* the worker is about to drop such a plan */
		has_last_threads |= (*space)->planning != NULL;
	vec_foreach (process, &engine->processes) {
		const struct space *space = (*process)->space;

		if (space->is_released || !space_any_thread(space)) {
			has_last_threads = true;
		} else if (!space->stall.is_overdue || space->stall.cause == STALL_VFORK) {
			waiting->give_up_ns = 0;
			return;
		}
	}
	if (!waiting->give_up_ns)
		waiting->give_up_ns = now_ns + LAST_THREADS_PATIENCE_NS;
	if (has_last_threads && now_ns < waiting->give_up_ns) {
		pump_wake_by(engine, waiting->give_up_ns);
		return;
	}
	family_free_orphans(engine, true);
	vec_foreach (process, &engine->processes)
		leave_behind(*process);
	end(engine);
}

void waiting_check(struct engine *engine)
{
	bool is_any_stalled = false;

	vec_foreach (each, &engine->spaces) {
		struct space *space = *each;

		is_any_stalled |= space->stall.is_overdue;
		if (space->stall.is_overdue && !space->stall.was_told && !engine->detaching &&
		    !(space->errands & ERRAND_RELEASE))
			tell_of_stall(space);
	}
	if (!is_any_stalled && engine->waiting.stalled_since_ns) {
		pthread_mutex_lock(&engine->lock);
		engine->waiting.stalled_since_ns = 0;
		pthread_mutex_unlock(&engine->lock);
	}
	bool has_stragglers = false;

	if (engine->detaching)
		vec_foreach (space, &engine->spaces)
			has_stragglers |= (*space)->planning || space_any_thread(*space);
	engine->has_stragglers = has_stragglers;
	if (engine->waiting.what == WAIT_FOR_PROBES)
		check_arming(engine);
	else if (engine->waiting.what == WAIT_FOR_DETACH)
		check_detaching(engine);
}

/* ---- On the caller's thread ---- */

/* Asks the daemon whether to go on, and tells it why there is a stall. The lock is held. */
static bool may_wait_on(struct engine *engine, struct error *err)
{
	const struct engine_options *options = &engine->options;
	struct waiting *waiting = &engine->waiting;
	uint64_t since_ns = waiting->stalled_since_ns;
	struct error stall = waiting->error;

	if (engine_is_blocked(engine)) {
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

bool engine_arm(struct engine *engine, struct error *err)
{
	struct waiting *waiting = &engine->waiting;

	if (!engine_try_job(engine, begin_arming, NULL))
		return error_set(err, "a traced process does not run, and may have been frozen");
	pthread_mutex_lock(&engine->lock);
	for (bool may_wait = true; !waiting->is_over && may_wait;) {
		engine_await_change(engine);
		may_wait = waiting->is_over || may_wait_on(engine, err);
	}
	bool armed = waiting->is_over && !waiting->has_failed;

	if (waiting->has_failed && err)
		*err = waiting->error;
	pthread_mutex_unlock(&engine->lock);
	return armed;
}

void engine_detach(struct engine *engine)
{
	bool is_over = false;

	if (engine_try_job(engine, begin_detaching, NULL)) {
		pthread_mutex_lock(&engine->lock);
		while (!(is_over = engine->waiting.is_over) && !engine_is_blocked(engine))
			engine_await_change(engine);
		pthread_mutex_unlock(&engine->lock);
	}
	if (!is_over)
		engine_warn(engine, 0,
		            "a traced process does not run, and may have been frozen, so sonde's "
		            "daemon stays until it can remove the probes");
}

bool engine_lingers(const struct engine *engine)
{
	return engine->has_stragglers || engine_is_blocked(engine);
}

void waiting_until_all_are_gone(struct engine *engine)
{
	engine_run_job(engine, begin_detaching, NULL);
	pthread_mutex_lock(&engine->lock);
	while (!engine->waiting.is_over || engine->has_stragglers)
		engine_await_change(engine);
	pthread_mutex_unlock(&engine->lock);
}
