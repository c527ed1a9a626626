#include "engine/concerns/layout_wait.h"

#include "tracer/proc/layout.h"

struct layout_wait {
	struct work work;
	pid_t tid;
	struct layout *layout;
	layout_wait_sequel *sequel;
	int detail;
};

static void read_layout(struct engine *engine, void *context)
{
	struct layout_wait *wait = context;

	(void)engine;
	wait->layout = layout_read(wait->tid, NULL);
}

void layout_wait_begin(struct tracee *tracee, layout_wait_sequel *sequel, int detail)
{
	struct layout_wait *wait = mem_zalloc(sizeof(*wait));

	*wait = (struct layout_wait){
	        .work = {.run = read_layout, .context = wait, .is_urgent = true},
	        .tid = tracee->tid,
	        .sequel = sequel,
	        .detail = detail};
	tracee->layout_wait = wait;
	tracee_put_off(tracee);
	vec_push(&engine_of(tracee)->layout_waits, wait);
	worker_submit(engine_of(tracee), &wait->work);
}

static void free_wait(struct engine *engine, void *context)
{
	struct layout_wait *wait = context;

	(void)engine;
	layout_release(wait->layout);
	free(wait);
}

static void go_on(struct tracee *tracee, struct layout_wait *wait)
{
	struct space *space = space_of(tracee);
	struct layout *old = space->layout;
	size_t count = 0;

	if (wait->layout)
		layout_objects(wait->layout, &count);
	if (count) {
		space->layout = wait->layout;
		wait->layout = old;
	}
	tracee->layout_wait = NULL;
	tracee_on_stop(tracee);
	wait->sequel(tracee, wait->detail, false);
}

bool layout_wait_finish(struct engine *engine)
{
	for (size_t i = 0; i < engine->layout_waits.count; i++) {
		struct layout_wait *wait = engine->layout_waits.items[i];

		if (!wait->work.done)
			continue;
		struct tracee *tracee = tracee_find(engine, wait->tid);

		vec_swap_remove(&engine->layout_waits, i);
		if (tracee && tracee->layout_wait == wait)
			go_on(tracee, wait);
		worker_run_later(engine, free_wait, wait);
		return true;
	}
	return false;
}

void layout_wait_on_lost(struct tracee *tracee)
{
	struct layout_wait *wait = tracee->layout_wait;

	tracee->layout_wait = NULL;
	if (wait)
		wait->sequel(tracee, wait->detail, true);
}

void layout_wait_free_all(struct engine *engine)
{
	vec_foreach (wait, &engine->layout_waits)
		free_wait(engine, *wait);
	vec_free(&engine->layout_waits);
}
