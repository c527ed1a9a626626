/* Waiting for stops, and handing each to the file that deals with it. Whatever waits on the ptrace
 * thread keeps this loop turning, since a thread at a stop is frozen until it is dealt with. Any
 * record may have gone afterwards, unless the caller holds a reference to it. */
#pragma once
#include "engine/state/tracee.h"

/* Deals with one stop. If there is none it sleeps until there is news, or until deadline_ns if that
 * is not 0. */
void stop_loop_turn(struct engine *engine, uint64_t deadline_ns);
void stop_loop_dispatch(struct engine *engine, struct stop stop);

/* Has the loop wake by that time, whatever its caller's deadline. 0 means no time. */
void stop_loop_wake_by(struct engine *engine, uint64_t deadline_ns);

/* These turn the loop until the worker has called `run`, or has nothing left to do. */
void stop_loop_run_on_worker(struct engine *engine, engine_function *run, void *context);
void stop_loop_await_idle_worker(struct engine *engine);
