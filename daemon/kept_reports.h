/* The reports of background traces, kept as files beside their sockets until `sonde stop`, so that
 * they outlast the trace's processes. A file is named for its trace's first pid and start. The
 * whole system has no pid, and goes by SYSTEM_TRACE_PID. */
#pragma once
#include <jansson.h>

#include "report/report.h"

struct error;

struct kept_name {
	int pid;
	uint64_t start_unix_ns;
};

typedef VEC(struct kept_name) kept_name_vec;

struct kept_name kept_name_of(const struct report_run *run);
struct kept_name kept_name_in(const json_t *status); /* as a trace answers that request */

/* Replaces the trace's file whole, or else leaves it as it was. */
bool kept_write(const struct report *report, struct error *err);

/* Appends the names of the kept reports, newest first. Traces that are still running have one
 * too. */
void kept_list(kept_name_vec *names);

bool kept_read(struct kept_name name, struct report *report);

/* Reads the newest report of that kind that has pid among its targets. */
bool kept_find(int pid, const struct report_kind *kind, struct report *report);

void kept_remove(struct kept_name name);
