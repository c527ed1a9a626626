/* engine_arm and engine_detach, which give every space a task and wait for them.
 *
 * Neither waits for ever for a process that cannot be stopped. The user is told what holds it up,
 * and its task stays, to be done when it can be. */
#pragma once
#include "engine/state/tracee.h"

/* For the top of the ptrace thread's loop: ends the caller's wait if it is over. */
void caller_wait_check(struct engine *engine);

/* A task that asked the analyses about everything has ended, with that error or NULL. True if a
 * caller of engine_arm was waiting for it, and so gets the error. */
bool caller_wait_on_task(struct space *space, unsigned number, const struct error *error);

/* On another thread: detaches, and waits for that however long it takes. */
void caller_wait_until_all_are_gone(struct engine *engine);

/* For a view that has begun to leave. Like engine_arm, and it also waits until the processes that
 * no view has any more have been let go. */
bool caller_wait_for_leaving(struct engine *view);
