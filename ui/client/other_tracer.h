/* A process can have only one tracer. These calls find out whether that is another sonde. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

struct error;

pid_t other_tracer_of(pid_t pid); /* the process that traces pid, or 0 */

/* The pid under which our user's background trace of pid is listed, or 0. For a child that the
 * trace has followed, that is the pid of one of the trace's targets. */
pid_t other_tracer_background_pid(pid_t pid);

/* If a sonde traces pid, says in err which one and what to do, and returns true. */
bool other_tracer_explain(pid_t pid, struct error *err);
