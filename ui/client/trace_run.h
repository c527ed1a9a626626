/* A whole trace whose product is reports: sonde time, locks, profile and start. */
#pragma once
#include "ui/client/trace.h"

/* Checks the format and the output, traces, writes a report at each interval and at the end, and
 * says what went wrong. Returns the exit status. */
int trace_run(const struct trace_plan *plan);

/* The same for a background trace, which writes reports only to a file, and lasts until it is
 * stopped. Calls `started` once the probes are armed. */
int trace_keep(const struct trace_plan *plan, void (*started)(void *context), void *context);
