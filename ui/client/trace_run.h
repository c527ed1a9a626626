/* Runs a whole trace that produces reports, for an analysis's command or for `sonde start`. */
#pragma once
#include "ui/client/trace.h"

/* Checks the format and the output, traces, writes a report at each interval and at the end, and
 * says what went wrong. Returns the exit status. */
int trace_run(const struct trace_plan *plan);

/* Like trace_run, and calls `started` once the probes are armed. It is for a background trace,
 * which writes reports only to a file or a folder, and lasts until it is stopped. */
int trace_run_and_tell(const struct trace_plan *plan, void (*started)(void *context),
                       void *context);
