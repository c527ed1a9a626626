/* The worker: the thread that reads files, plans and frees, so that the ptrace thread never has to.
 *
 * Work that a target thread is waiting for is urgent, and goes first. Long work takes breaks, in
 * which urgent work is done, so that one process never waits for the planning of another. */
#pragma once
#include <pthread.h>
#include <stdint.h>

#include "engine/state/jobs.h"

struct work {
	engine_function *run;
	void *context;
	bool is_urgent;
	bool is_detached; /* nobody waits for it, and it is freed when it is done */
	atomic_bool done;
	struct work *next;
};

struct worker {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct work *queue;
	atomic_size_t unfinished, urgent; /* the second counts those of them that are */
	uint64_t urged_at_ns;             /* when the ptrace thread last submitted such work */
	atomic_bool is_awaited, has_quit;
	unsigned breaks; /* how many breaks the worker is in, one inside another */
};

/* The ptrace thread is woken when submitted work is done. */
void worker_submit(struct engine *engine, struct work *work);
void worker_run_later(struct engine *engine, engine_function *run, void *context);
void worker_hasten(struct engine *engine, struct work *work); /* if it is still in the queue */

/* While this is true, the ptrace thread is woken after each piece of work. */
bool worker_is_busy(struct worker *worker);
void worker_quit(struct worker *worker); /* once its queue is empty */

/* These run on the worker. */
void *worker_main(void *context); /* which is the engine */
void worker_take_break(struct engine *engine);
bool worker_has_urgent_work(struct worker *worker);
