#include "engine/state/views.h"

#include "engine/state/process.h"
#include "tracer/proc/layout.h"

enum {
	PAST_PROCESSES_KEPT = 64,
	PAST_PROGRAMS_KEPT = 4, /* among those: each keeps its files open and in memory */
	PAST_CALLS_KEPT = 100000,
};

bool views_show(const struct process *process, const struct analysis *analysis)
{
	return !process->muted && (process->views & analysis->views);
}

bool views_want_probes(const struct engine *engine, uint64_t views)
{
	vec_foreach (analysis, &engine->analyses)
		if (analysis->choose && (analysis->views & views))
			return true;
	return false;
}

bool views_have_left(const struct process *process)
{
	return !process->muted && !(process->views & process->engine->views.open);
}

bool views_want_only_as_worker(const struct process *process)
{
	vec_foreach (view, &process->engine->views.all)
		if (((*view)->view.bit & process->views) && !(*view)->options.workers_only)
			return false;
	return process->is_child && !process->muted;
}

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

static bool is_last_of(const struct process *process, uint64_t bit)
{
	vec_foreach (other, &process->engine->processes)
		if (*other != process && ((*other)->views & bit))
			return false;
	return true;
}

static void remember_layout(struct view *view, const struct process *process)
{
	const struct engine *engine = process->engine;
	engine_process_vec *past = &view->past.processes;
	struct layout *layout = process->space->layout;
	size_t programs = 0;

	if (!layout || past->count == PAST_PROCESSES_KEPT)
		return;
	for (size_t i = 0; i < past->count; i++)
		programs += !has_program(past->items, i, past->items[i].layout);
	if (programs < PAST_PROGRAMS_KEPT || has_program(past->items, past->count, layout) ||
	    engine->detaching || !(engine->views.open & view->bit) ||
	    is_last_of(process, view->bit))
		vec_push(past, (struct engine_process){process->pid, false,
		                                       .layout = layout_retain(layout)});
}

void views_remember(const struct process *process, uint64_t views, const engine_call_vec *calls)
{
	vec_foreach (each, &process->engine->views.all) {
		struct view *view = &(*each)->view;

		if (!(view->bit & views))
			continue;
		remember_layout(view, process);
		vec_foreach (call, calls)
			if (view->past.calls.count < PAST_CALLS_KEPT)
				vec_push(&view->past.calls, *call);
	}
}

/* If only children that are not followed are left, they are about to be let go, and the end of the
 * traces waits for that. */
void views_post_idle(struct engine *engine)
{
	uint64_t busy = 0;

	vec_foreach (process, &engine->processes)
		busy |= (*process)->muted ? 0 : (*process)->views;
	if (engine->detaching || (!busy && engine->processes.count))
		return;
	uint64_t idle = engine->views.busy & ~busy & ~engine->set_aside.views;

	engine->views.busy &= ~idle;
	if (idle)
		engine_post_to(engine, idle, ENGINE_IDLE, 0);
}
