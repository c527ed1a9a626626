#include "engine/state/task.h"

#include "symbols/download.h"

bool task_is_awaited(const struct space *space)
{
	space_foreach_thread (tracee, space)
		if ((*tracee)->hold.awaited_task > space->tasks.done)
			return true;
	return false;
}

/* The worker waits for a debug file only while no thread of a target waits for the worker. */
static bool may_download(void *context, const struct download_wait *wait)
{
	struct space_task *task = context;

	return task->is_before_trace && !task->is_cancelled &&
	       !worker_has_urgent_work(&task->space->engine->worker) && download_may_wait(wait);
}

static void run_on_worker(struct engine *engine, void *context)
{
	struct space_task *task = context;
	const struct download_patience patience = {may_download, task};
	const struct download_patience *outer = download_set_own_patience(&patience);

	task->on_worker(engine, task);
	download_set_own_patience(outer);
}

void task_offload(struct space_task *task, engine_function *run, enum step next)
{
	task->step = next;
	task->on_worker = run;
	task->work.run = run_on_worker;
	task->work.context = task;
	task->work.is_urgent =
	        next == STEP_PLANT || task->space->is_fresh || task_is_awaited(task->space);
	worker_submit(task->space->engine, &task->work);
}

void task_hasten(struct space_task *task)
{
	struct space *space = task->space;

	if (!space->processes.items[0]->awaits_armed)
		task->is_before_trace = false;
	worker_hasten(space->engine, &task->work);
}
