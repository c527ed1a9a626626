/* Jobs: how the daemon's other threads have the ptrace thread run a function, and wait for it. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>

struct engine;

typedef void engine_function(struct engine *engine, void *context);

struct jobs {
	struct job *queue; /* under the engine's lock */
	atomic_bool has_any;
};

/* These are for any thread but the ptrace thread. They accept a view, and the job gets the whole
 * engine. jobs_try leaves the job undone, and returns
 * false, if jobs_are_blocked. */
void jobs_run(struct engine *engine, engine_function *run, void *context);
bool jobs_try(struct engine *engine, engine_function *run, void *context);

/* Whether the ptrace thread has long been waiting for a system call that it injected, as happens
 * if the target is frozen just then. */
bool jobs_are_blocked(const struct engine *engine);

/* Waits a short while for engine->changed. The caller holds the engine's lock. */
void jobs_await_change(struct engine *engine);

/* For the top of the ptrace thread's loop. False if no job was waiting. */
bool jobs_run_next(struct engine *engine);
