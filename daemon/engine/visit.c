/* Showing threads to a callback, stopped or not. */
#include "daemon/engine/private.h"
#include "tracer/status.h"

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

static void visit_one(struct engine *engine, pid_t tid, const struct visit *visit)
{
	struct tracee *tracee = visitable(engine, tid);

	if (tracee && visit->stop) {
		tracee->visited = true;
		hold_tracee(tracee);
		while (tracee && !tracee->held && !tracee->in_vfork) {
			pump(engine, 0);
			tracee = visitable(engine, tid);
			if (tracee && !tracee->visited)
				return; /* its tid went to another thread, in an exec */
		}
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
	engine_run_job(engine, run_visit, &(struct visit){tid, stop, visit, context});
}
