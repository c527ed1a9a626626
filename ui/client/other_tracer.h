/* A process can have only one tracer. These calls find out whether that is another sonde, and
 * whether its daemon can be shared. */
#pragma once
#include <stdbool.h>

#include "tracer/proc/process.h"

struct error;

pid_t other_tracer_of(pid_t pid); /* the process that traces pid, or 0 */

/* Connects to the door of the daemon that has some of these processes or, with `follow`, of their
 * descendants. Sets *fd to -1 if no sonde has any. Fails if one does but cannot be joined; then
 * err->code is EBUSY if that may be so only for a moment. */
bool other_tracer_knock(const pid_vec *pids, bool follow, int *fd, struct error *err);

/* Starts an error with the daemon that has one of the processes, for a reason to follow. */
void other_tracer_introduce(const pid_vec *pids, pid_t daemon, struct error *err);

/* If a sonde that cannot be reached traces pid, says in err which one and why, and returns true. */
bool other_tracer_explain(pid_t pid, struct error *err);

bool other_tracer_is_foreign(pid_t pid); /* it has a tracer, and that is not sonde */

/* For a guardian: waits a while for any sonde that is dying, or is restoring pid, to let go of it.
 * False if a new daemon has the process, and so has restored it. */
bool other_tracer_await_release(pid_t pid);
