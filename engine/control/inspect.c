/* Showing the rest of the daemon the threads, the processes and the calls in flight. */
#include "base/clock.h"
#include "breakpoints/patch/leave_probe.h"
#include "engine/concerns/calls_in_flight.h"
#include "engine/concerns/hold.h"
#include "engine/stops/resume.h"
#include "engine/stops/stop_loop.h"
#include "engine/tasks/space_task.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/stuck.h"

#define LOOK_EVERY_NS (2 * NS_PER_MS)
#define PATIENCE_NS (2 * NS_PER_S) /* for a thread that gets no processor time */

/* A list that is asked for through a view. */
struct listing {
	const struct view *view;
	void *out;
};

struct whereabouts {
	pid_t pid;
	uint64_t pc, sp;
	bool is_in_hook;
};

struct visit {
	uint64_t view;
	pid_t tid;
	bool stop;
	void (*visit)(void *context, struct tracee *tracee);
	void *context;
};

static struct tracee *visitable(struct engine *engine, pid_t tid)
{
	struct tracee *tracee = tracee_find(engine, tid);

	return tracee && !is_exiting(tracee) && !tracee->process->muted ? tracee : NULL;
}

/* Returns the thread, which is held unless it cannot be stopped, or NULL if it has gone. Tasks go
 * on meanwhile, since other threads may be waiting for them. */
static struct tracee *await_stop(struct engine *engine, pid_t tid)
{
	uint64_t began_ns = clock_now_ns(), look_ns = began_ns + LOOK_EVERY_NS;

	for (;;) {
		struct tracee *tracee = visitable(engine, tid);
		uint64_t now_ns = clock_now_ns();

		/* In an exec, its tid may have gone to another thread. */
		if (!tracee || !(tracee->hold.reasons & HOLD_FOR_VISIT))
			return NULL;
		if (is_held(tracee) || tracee->run == TRACEE_IN_VFORK)
			return tracee;
		if (now_ns >= look_ns) {
			if (now_ns - began_ns >= PATIENCE_NS || stuck_in_kernel(tid))
				return tracee;
			look_ns = now_ns + LOOK_EVERY_NS;
		}
		if (!space_task_advance_any(engine))
			stop_loop_turn(engine, look_ns);
	}
}

static void visit_one(struct engine *engine, pid_t tid, const struct visit *visit)
{
	struct tracee *tracee = visitable(engine, tid);

	if (!tracee || !(tracee->process->views & visit->view))
		return;
	if (visit->stop) {
		hold_add_reason(tracee, HOLD_FOR_VISIT);
		tracee = await_stop(engine, tid);
	}
	if (!tracee)
		return;
	visit->visit(visit->context, tracee);
	hold_remove_reason(tracee, HOLD_FOR_VISIT);
	resume_if_unwanted(tracee);
}

static void run_visit(struct engine *engine, void *context)
{
	const struct visit *visit = context;
	pid_vec tids = {0};

	if (visit->tid)
		vec_push(&tids, visit->tid);
	else
		vec_foreach (process, &engine->processes)
			vec_foreach (tracee, &(*process)->threads)
				vec_push(&tids, (*tracee)->tid);
	vec_foreach (tid, &tids)
		visit_one(engine, *tid, visit);
	vec_free(&tids);
}

void engine_visit(struct engine *engine, pid_t tid, bool stop,
                  void (*visit)(void *context, struct tracee *tracee), void *context)
{
	jobs_try(engine, run_visit, &(struct visit){engine->view.bit, tid, stop, visit, context});
}

static struct frame_table frame_table_of(const struct space *space)
{
	const struct agent_mapping *mapping = &space->patch_set.agent_mapping;
	const struct agent_config *config = &mapping->config;

	if (!mapping->agent)
		return (struct frame_table){0};
	return (struct frame_table){.start = config->start,
	                            .end = config->start + config->size,
	                            .agent = mapping->agent,
	                            .frames = (uintptr_t)config->frames,
	                            .used_pages = (uintptr_t)config->frame_pages,
	                            .page_count =
	                                    (uint32_t)((config->frame_mask + 1) / FRAMES_PER_PAGE),
	                            .generation = (uint16_t)config->generation};
}

static void list_processes(struct engine *engine, void *context)
{
	const struct listing *listing = context;
	engine_process_vec *out = listing->out;

	vec_foreach (each, &engine->processes) {
		const struct process *process = *each;

		if ((process->views & listing->view->bit) && process->space->layout)
			vec_push(out, (struct engine_process){process->pid, true,
			                                      layout_retain(process->space->layout),
			                                      frame_table_of(process->space)});
	}
	vec_foreach (past, &listing->view->past.processes)
		vec_push(out, (struct engine_process){past->pid, false,
		                                      .layout = layout_retain(past->layout)});
}

void engine_processes(struct engine *engine, engine_process_vec *out)
{
	jobs_try(engine, list_processes, &(struct listing){&engine->view, out});
}

static void list_calls(struct engine *engine, void *context)
{
	const struct listing *listing = context;
	engine_call_vec *out = listing->out;

	vec_foreach (each, &engine->processes) {
		struct process *process = *each;

		if (!(process->views & listing->view->bit))
			continue;
		if (!process->ending)
			calls_in_flight_list(process, out);
		vec_foreach (call, &process->last_calls)
			vec_push(out, *call);
	}
	vec_foreach (call, &listing->view->past.calls)
		vec_push(out, *call);
}

void engine_calls_in_flight(struct engine *engine, engine_call_vec *out)
{
	jobs_try(engine, list_calls, &(struct listing){&engine->view, out});
}

static void locate(struct engine *engine, void *context)
{
	struct whereabouts *at = context;

	vec_foreach (process, &engine->processes) {
		const struct patch_set *patch_set = &(*process)->space->patch_set;

		if ((*process)->pid != at->pid)
			continue;
		at->is_in_hook = leave_probe_is_in_hook(patch_set, at->pc);
		if (!at->is_in_hook)
			leave_probe_translate(patch_set, &at->pc, &at->sp, NULL);
	}
}

bool engine_is_in_hook(struct engine *engine, pid_t pid, uint64_t *pc, uint64_t *sp)
{
	struct whereabouts at = {pid, *pc, *sp, false};

	if (engine->view.whole->has_agents)
		jobs_try(engine, locate, &at);
	*pc = at.pc;
	*sp = at.sp;
	return at.is_in_hook;
}
