/* Opening the views of the engine, and ending one while the others go on. */
#include "engine/control/analyses.h"
#include "engine/control/memory.h"
#include "engine/stops/lifetime.h"
#include "engine/tasks/arm_and_detach.h"
#include "tracer/proc/layout.h"

static void add_view(struct engine *engine, void *context)
{
	struct engine *view = context;
	uint64_t taken = 0;

	vec_foreach (other, &engine->views.all)
		taken |= (*other)->view.bit;
	view->view.bit = ~taken & (taken + 1);
	vec_push(&engine->views.all, view);
	engine->views.open |= view->view.bit;
	if (view->options.follow)
		engine->views.following |= view->view.bit;
}

struct engine *engine_open_view(struct engine *engine, const struct engine_options *options)
{
	struct engine *view = mem_zalloc(sizeof(*view));

	view->view.whole = engine;
	view->options = *options;
	jobs_run(engine, add_view, view);
	return view;
}

uint64_t engine_view_bit(const struct engine *view)
{
	return view->view.bit;
}

static bool is_abandoned(const struct space *space)
{
	bool has_left = false;

	vec_foreach (process, &space->processes) {
		if (!(*process)->muted && !views_have_left(*process))
			return false;
		has_left |= views_have_left(*process);
	}
	return has_left;
}

static void begin_leaving(struct engine *engine, void *context)
{
	uint64_t bit = ((const struct engine *)context)->view.bit;

	engine->views.open &= ~bit;
	engine->views.following &= ~bit;
	engine->views.busy &= ~bit;
	engine->set_aside.views &= ~bit;
	vec_foreach (space, &engine->spaces)
		if (!(*space)->is_released && is_abandoned(*space))
			(*space)->tasks.goals |= TASK_RELEASE;
}

/* Sees to the processes in which no probe had to change, and those that could not be stopped. */
static void finish_leaving(struct engine *engine, void *context)
{
	(void)context;
	vec_foreach (process, &engine->processes)
		lifetime_leave_views(*process, (*process)->views & ~engine->views.open);
	analyses_publish(engine);
}

bool engine_leave(struct engine *view)
{
	if (!jobs_try(view, begin_leaving, view))
		return false;
	bool is_out = caller_wait_for_leaving(view) && !engine_has_put_off_arming(view);

	jobs_try(view, finish_leaving, NULL);
	return is_out;
}

static void remove_view(struct engine *engine, void *context)
{
	struct engine *view = context;

	analyses_remove(engine, view->view.bit, (struct analysis_range){0, UINT32_MAX});
	begin_leaving(engine, view);
	finish_leaving(engine, NULL);
	vec_remove_value(&engine->views.all, view);
}

void engine_close_view(struct engine *view)
{
	if (!view)
		return;
	jobs_run(view, remove_view, view);
	memory_retire_all(view);
	vec_foreach (process, &view->view.past.processes)
		layout_release(process->layout);
	vec_free(&view->view.past.processes);
	vec_free(&view->view.past.calls);
	free(view);
}
