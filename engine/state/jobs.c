#include "engine/state/jobs.h"

#include <sys/eventfd.h>

#include "base/clock.h"
#include "engine/state/engine_state.h"

#define RECHECK_NS (50 * NS_PER_MS)
#define BLOCKED_AFTER_NS (3 * NS_PER_S)

struct job {
	engine_function *run;
	void *context;
	struct job *next;
	bool has_begun, done;
};

bool jobs_are_blocked(const struct engine *engine)
{
	uint64_t since_ns = engine->injecting_since_ns;

	return since_ns && clock_now_ns() > since_ns + BLOCKED_AFTER_NS;
}

void jobs_await_change(struct engine *engine)
{
	struct timespec until = clock_timespec(clock_now_ns() + RECHECK_NS);

	pthread_cond_clockwait(&engine->changed, &engine->lock, CLOCK_MONOTONIC, &until);
}

/* Where a job is in the queue; for NULL, the queue's end. */
static struct job **find_job(struct engine *engine, const struct job *job)
{
	struct job **place = &engine->jobs.queue;

	while (*place != job)
		place = &(*place)->next;
	return place;
}

static bool run_job(struct engine *engine, engine_function *run, void *context, bool may_give_up)
{
	struct job job = {.run = run, .context = context};

	engine = engine->view.whole;
	pthread_mutex_lock(&engine->lock);
	*find_job(engine, NULL) = &job;
	engine->jobs.has_any = true;
	eventfd_write(engine->wake_fd, 1);
	do
		jobs_await_change(engine);
	while (!job.done && (job.has_begun || !may_give_up || !jobs_are_blocked(engine)));
	if (!job.done)
		*find_job(engine, &job) = job.next;
	pthread_mutex_unlock(&engine->lock);
	return job.done;
}

void jobs_run(struct engine *engine, engine_function *run, void *context)
{
	run_job(engine, run, context, false);
}

bool jobs_try(struct engine *engine, engine_function *run, void *context)
{
	return run_job(engine, run, context, true);
}

bool jobs_run_next(struct engine *engine)
{
	if (!engine->jobs.has_any)
		return false;
	pthread_mutex_lock(&engine->lock);
	struct job *job = engine->jobs.queue;

	if (job) {
		job->has_begun = true;
		engine->jobs.queue = job->next;
	}
	engine->jobs.has_any = engine->jobs.queue;
	pthread_mutex_unlock(&engine->lock);
	if (!job)
		return false;
	job->run(engine, job->context);
	pthread_mutex_lock(&engine->lock);
	job->done = true;
	pthread_cond_broadcast(&engine->changed);
	pthread_mutex_unlock(&engine->lock);
	return true;
}
