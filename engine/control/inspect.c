/* Showing threads to a callback, stopped or not. */
#include "base/clock.h"
#include "engine/private.h"
#include "tracer/proc/status.h"
#include "tracer/proc/stuck.h"

#define LOOK_EVERY_NS (2 * NS_PER_MS)
#define PATIENCE_NS (2 * NS_PER_S) /* for a thread that gets no processor time */

struct visit {
	pid_t tid;
	bool stop;
	void (*visit)(void *context, struct tracee *tracee);
	void *context;
};

static struct tracee *visitable(struct engine *engine, pid_t tid)
{
	struct tracee *tracee = map_get(&engine->tracees, (uint64_t)tid);

	return tracee && !tracee->exiting && !tracee->process->muted ? tracee : NULL;
}

/* Returns the thread, stopped unless it cannot be; or NULL if it has gone. Errands go on meanwhile,
 * since other threads may be waiting for them. */
static struct tracee *await_stop(struct engine *engine, pid_t tid)
{
	uint64_t began_ns = clock_now_ns(), look_ns = began_ns + LOOK_EVERY_NS;

	for (;;) {
		struct tracee *tracee = visitable(engine, tid);
		uint64_t now_ns = clock_now_ns();

		if (!tracee || !tracee->visited) /* its tid may have gone to another, in an exec */
			return NULL;
		if (tracee->held || tracee->in_vfork)
			return tracee;
		if (now_ns >= look_ns) {
			if (now_ns - began_ns >= PATIENCE_NS || stuck_in_kernel(tid))
				return tracee;
			look_ns = now_ns + LOOK_EVERY_NS;
		}
		if (!arm_run_errand(engine))
			pump(engine, look_ns);
	}
}

static void visit_one(struct engine *engine, pid_t tid, const struct visit *visit)
{
	struct tracee *tracee = visitable(engine, tid);

	if (tracee && visit->stop) {
		tracee->visited = true;
		hold_tracee(tracee);
		tracee = await_stop(engine, tid);
	}
	if (!tracee)
		return;
	visit->visit(visit->context, tracee);
	tracee->visited = false;
	hold_release(tracee);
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
	engine_try_job(engine, run_visit, &(struct visit){tid, stop, visit, context});
}
