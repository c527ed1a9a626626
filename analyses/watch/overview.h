/* The daemon's side of the Overview. While some viewer keeps asking, it samples every thread by the
 * wall clock, and keeps for each such viewer the samples that it has not fetched. The daemon's
 * event loop makes these calls. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "tracer/proc/process.h"

struct error;
struct host;
struct request;
struct watch_overview;

enum {
	OVERVIEW_HZ = 49 /* what a sample's count is in; out of step with programs' timers */
};

struct watch_overview *watch_overview_create(struct host *host);
void watch_overview_destroy(struct watch_overview *overview); /* after the engine */

/* Answers with "vitals" (vitals.h), "batches" (batch.h), and "unsampled", a running count. */
bool watch_overview_serve(struct watch_overview *overview, struct request *request,
                          struct error *err);

void watch_overview_tick(struct watch_overview *overview);
void watch_overview_stop(struct watch_overview *overview);
uint64_t watch_overview_cost_ns(const struct watch_overview *overview); /* to the target, so far */

/* Appends the processes that are traced now, by either engine. */
void watch_list_processes(struct host *host, pid_vec *out);
