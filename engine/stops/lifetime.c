#include "engine/stops/lifetime.h"

#include "engine/concerns/injector.h"
#include "engine/concerns/interrupted_calls.h"
#include "engine/concerns/sigtrap.h"
#include "engine/concerns/slots.h"
#include "engine/concerns/step_aside.h"
#include "engine/concerns/unfollowed.h"
#include "engine/stops/resume.h"
#include "tracer/proc/layout.h"

enum {
	PAST_PROCESSES_KEPT = 64,
	PAST_PROGRAMS_KEPT = 4, /* among those: each keeps its files open and in memory */
	PAST_CALLS_KEPT = 100000,
};

static const struct image *program_of(const struct layout *layout)
{
	size_t count;
	const struct layout_object *objects = layout_objects(layout, &count);

	return count ? objects[0].image : NULL;
}

static bool has_program(const struct engine_process *processes, size_t count,
                        const struct layout *layout)
{
	for (size_t i = 0; i < count; i++)
		if (program_of(processes[i].layout) == program_of(layout))
			return true;
	return false;
}

static void remember_layout(struct process *process)
{
	struct engine *engine = process->engine;
	const engine_process_vec *past = &engine->past.processes;
	struct layout *layout = process->space->layout;
	size_t programs = 0;

	if (!layout || past->count == PAST_PROCESSES_KEPT)
		return;
	for (size_t i = 0; i < past->count; i++)
		programs += !has_program(past->items, i, past->items[i].layout);
	if (programs < PAST_PROGRAMS_KEPT || has_program(past->items, past->count, layout) ||
	    engine->detaching || engine->processes.count == 1)
		vec_push(&engine->past.processes,
		         (struct engine_process){process->pid, false,
		                                 .layout = layout_retain(layout)});
}

void lifetime_mute(struct process *process)
{
	struct engine *engine = process->engine;

	if (process->muted)
		return;
	process->muted = true;
	remember_layout(process);
	vec_foreach (call, &process->last_calls)
		if (engine->past.calls.count < PAST_CALLS_KEPT)
			vec_push(&engine->past.calls, *call);
	process->last_calls.count = 0;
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
	if (!engine->processes.count && !engine->set_aside.pids.count && !engine->detaching)
		engine_post(engine, ENGINE_IDLE, process->pid, process->status);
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
