#include "engine/state/worker.h"

#include <sys/eventfd.h>

#include "base/clock.h"
#include "engine/state/engine_state.h"

enum {
	NESTED_BREAKS = 8
};

/* The lock is held. */
static void insert(struct worker *worker, struct work *work)
{
	struct work **end = &worker->queue;

	while (*end && ((*end)->is_urgent || !work->is_urgent))
		end = &(*end)->next;
	worker->urgent += work->is_urgent;
	work->next = *end;
	*end = work;
}

static void enqueue(struct worker *worker, struct work *work)
{
	pthread_mutex_lock(&worker->lock);
	insert(worker, work);
	worker->unfinished++;
	pthread_cond_signal(&worker->changed);
	pthread_mutex_unlock(&worker->lock);
}

void worker_submit(struct engine *engine, struct work *work)
{
	work->done = false;
	if (work->is_urgent)
		engine->worker.urged_at_ns = clock_now_ns();
	enqueue(&engine->worker, work);
}

void worker_hasten(struct engine *engine, struct work *work)
{
	struct worker *worker = &engine->worker;
	struct work **place = &worker->queue;

	pthread_mutex_lock(&worker->lock);
	while (*place && *place != work)
		place = &(*place)->next;
	if (*place && !work->is_urgent) {
		*place = work->next;
		work->is_urgent = true;
		insert(worker, work);
	}
	pthread_mutex_unlock(&worker->lock);
}

void worker_run_later(struct engine *engine, engine_function *run, void *context)
{
	struct work work = {.run = run, .context = context, .is_detached = true};

	if (engine->worker.has_quit)
		run(engine, context);
	else
		enqueue(&engine->worker, mem_dup(&work, sizeof(work)));
}

/* Does the first work in the queue. The lock is held before and after. */
static void do_first(struct engine *engine)
{
	struct worker *worker = &engine->worker;
	struct work *work = worker->queue;
	bool is_detached = work->is_detached, is_urgent = work->is_urgent;

	worker->queue = work->next;
	pthread_mutex_unlock(&worker->lock);
	work->run(engine, work->context);
	worker->unfinished--;
	if (is_detached)
		free(work);
	else
		work->done = true;
	if (!is_detached || worker->is_awaited)
		eventfd_write(engine->wake_fd, 1);
	worker->urgent -= is_urgent;
	pthread_mutex_lock(&worker->lock);
}

void worker_take_break(struct engine *engine)
{
	struct worker *worker = &engine->worker;

	if (worker->breaks == NESTED_BREAKS)
		return;
	worker->breaks++;
	pthread_mutex_lock(&worker->lock);
	while (worker->queue && worker->queue->is_urgent)
		do_first(engine);
	pthread_mutex_unlock(&worker->lock);
	worker->breaks--;
}

bool worker_has_urgent_work(struct worker *worker)
{
	pthread_mutex_lock(&worker->lock);
	bool is_urgent = worker->queue && worker->queue->is_urgent;

	pthread_mutex_unlock(&worker->lock);
	return is_urgent;
}

/* The flag is set before the count is read, so that the end of the last work cannot be missed. */
bool worker_is_busy(struct worker *worker)
{
	worker->is_awaited = true;
	bool is_busy = worker->unfinished > 0;

	worker->is_awaited = is_busy;
	return is_busy;
}

void *worker_main(void *context)
{
	struct engine *engine = context;
	struct worker *worker = &engine->worker;

	pthread_mutex_lock(&worker->lock);
	while (worker->queue || !worker->has_quit) {
		if (worker->queue)
			do_first(engine);
		else
			pthread_cond_wait(&worker->changed, &worker->lock);
	}
	pthread_mutex_unlock(&worker->lock);
	return NULL;
}

void worker_quit(struct worker *worker)
{
	pthread_mutex_lock(&worker->lock);
	worker->has_quit = true;
	pthread_cond_signal(&worker->changed);
	pthread_mutex_unlock(&worker->lock);
}
