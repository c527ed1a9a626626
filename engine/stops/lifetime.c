/* The engine's records of address spaces, processes and threads. */
#include <string.h>

#include "engine/tasks/space_task.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/status.h"

enum {
	PAST_PROCESSES_KEPT = 64,
	PAST_PROGRAMS_KEPT = 4, /* among them, since each keeps its files open and in memory */
	PAST_CALLS_KEPT = 100000,
};

struct space *space_create(struct engine *engine, pid_t tid)
{
	struct space *space = mem_zalloc(sizeof(*space));

	space->engine = engine;
	space->patch_set.agent_mapping.config = engine->config;
	memory_open(&space->patch_set.memory, tid);
	vec_push(&engine->spaces, space);
	return space;
}

void learnt_free(struct learnt *learnt)
{
	vec_free(&learnt->tails);
	vec_free(&learnt->resolutions);
}

static void free_space(struct engine *engine, void *context)
{
	struct space *space = context;

	patch_set_deinit(&space->patch_set);
	journal_free(&space->last_journal);
	layout_release(space->layout);
	vec_free(&space->processes);
	vec_free(&space->new_tails);
	vec_free(&space->new_resolutions);
	learnt_free(&space->learnt);
	contexts_free(&space->contexts);
	free(space->targets);
	map_foreach (entry, &space->agentless_frames)
		free(entry->value);
	map_free(&space->agentless_frames);
	free(space);
	images_tidy(engine);
}

void space_release(struct space *space)
{
	if (!space || --space->references)
		return;
	vec_remove_value(&space->engine->spaces, space);
	memory_close(&space->patch_set.memory);
	worker_run_later(space->engine, free_space, space);
}

struct tracee *space_any_thread(const struct space *space)
{
	vec_foreach (process, &space->processes)
		vec_foreach (tracee, &(*process)->threads)
			if (!(*tracee)->exiting)
				return *tracee;
	return NULL;
}

tracee_vec space_threads(const struct space *space)
{
	tracee_vec threads = {0};

	vec_foreach (process, &space->processes)
		vec_foreach (tracee, &(*process)->threads)
			if (!(*tracee)->exiting)
				vec_push(&threads, *tracee);
	return threads;
}

bool space_can_follow(const struct space *space, uint64_t target)
{
	const struct layout_object *object =
	        space->layout ? layout_find(space->layout, target) : NULL;

	return object ? object->image && strcmp(object->path, "[vdso]") : space->is_fresh;
}

static void join_space(struct process *process, struct space *space)
{
	process->space = space;
	space->references++;
	vec_push(&space->processes, process);
}

static void leave_space(struct process *process)
{
	vec_remove_value(&process->space->processes, process);
	space_release(process->space);
}

void process_renew_space(struct process *process)
{
	leave_space(process);
	join_space(process, space_create(process->engine, process->pid));
}

struct process *process_create(struct engine *engine, pid_t pid, struct space *space)
{
	struct process *process = mem_zalloc(sizeof(*process));
	struct status status = {0};

	process->pid = pid;
	process->engine = engine;
	process->in_namespace = status_read(pid, &status) && status.own_tid != pid;
	process->is_confined = status.seccomp;
	process->filters.is_trusted = engine->options.trust_seccomp;
	join_space(process, space);
	vec_push(&engine->processes, process);
	return process;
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

static void remember_layout(struct process *process)
{
	struct engine *engine = process->engine;
	const engine_process_vec *past = &engine->past_processes;
	struct layout *layout = process->space->layout;
	size_t programs = 0;

	if (!layout || past->count == PAST_PROCESSES_KEPT)
		return;
	for (size_t i = 0; i < past->count; i++)
		programs += !has_program(past->items, i, past->items[i].layout);
	if (programs < PAST_PROGRAMS_KEPT || has_program(past->items, past->count, layout) ||
	    engine->detaching || engine->processes.count == 1)
		vec_push(&engine->past_processes,
		         (struct engine_process){process->pid, false, layout_retain(layout)});
}

void process_mute(struct process *process)
{
	struct engine *engine = process->engine;

	if (process->muted)
		return;
	process->muted = true;
	remember_layout(process);
	vec_foreach (call, &process->last_calls)
		if (engine->past_calls.count < PAST_CALLS_KEPT)
			vec_push(&engine->past_calls, *call);
	process->last_calls.count = 0;
}

static void process_destroy(struct process *process, bool ended)
{
	struct engine *engine = process->engine;

	if (!process->muted && ended)
		engine_post(engine, ENGINE_PROCESS_ENDED, process->pid, process->status);
	aside_on_gone(process, ended);
	process_mute(process);
	vec_remove_value(&engine->processes, process);
	escort_end_if_alone(engine);
	if (!engine->processes.count && !engine->set_aside.count && !engine->detaching)
		engine_post(engine, ENGINE_IDLE, process->pid, process->status);
	leave_space(process);
	filters_free(&process->filters);
	vec_free(&process->threads);
	vec_free(&process->owed);
	vec_free(&process->requeued);
	vec_free(&process->last_calls);
	free(process);
}

struct tracee *tracee_create(struct process *process, pid_t tid)
{
	struct tracee *tracee = mem_zalloc(sizeof(*tracee));

	tracee->tid = tid;
	tracee->process = process;
	vec_push(&process->threads, tracee);
	map_put(&process->engine->tracees, (uint64_t)tid, tracee);
	return tracee;
}

void tracee_give_back(struct tracee *tracee)
{
	struct patch_set *patch_set = patch_set_of(tracee);

	costs_on_give_back(tracee);
	if (tracee->slot && patch_set->agent_mapping.agent)
		agent_mapping_return_slot(&patch_set->agent_mapping, &patch_set->memory,
		                          tracee->slot);
	if (tracee->block)
		blocks_end(engine_of(tracee), tracee->block);
	tracee->slot = 0;
	tracee->block = NULL;
	vec_free(&tracee->faults);
}

void tracee_forget(struct tracee *tracee)
{
	struct process *process = tracee->process;

	tracee_give_back(tracee);
	map_remove(&process->engine->tracees, (uint64_t)tracee->tid);
	vec_remove_value(&process->threads, tracee);
	free(tracee);
}

void tracee_destroy(struct tracee *tracee, bool ended)
{
	struct process *process = tracee->process;

	tracee_forget(tracee);
	if (!process->threads.count)
		process_destroy(process, ended);
}
