/* A whole trace whose product is reports: sonde time, locks and profile. */
#pragma once
#include "ui/trace.h"

/* Checks the format and the output, traces, writes a report at each interval and at the end, and
 * says what went wrong. Returns the exit status. */
int trace_run(const struct trace_plan *plan);
