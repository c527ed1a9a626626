/* The rows that the kernel engine times: the kernel's functions, and in a trace that attaches to no
 * process, those of programs too. analyses/timing/kernel/ has the code. Each call does for these
 * rows what its namesake in timing.h does for the others. The daemon's event loop makes them. */
#pragma once
#include "analyses/timing/timing.h"
#include "tracer/proc/files.h"

struct host;
struct kernel_functions;
struct kernel_rows;
struct service;

#define KERNEL_PREFIX "kernel:"

enum {
	KERNEL_NUMBERS =
	        1 << 24 /* the ids of these rows, and their requests' numbers, are above it */
};

extern const struct service time_kernel_service; /* for a trace that has no other rows */

/* Whether a FUNCTION argument is "kernel:GLOB" or "kernel:MODULE:GLOB". */
bool kernel_rows_is_pattern(const char *text);

/* Appends the functions that such an argument names. If there is none, err says why. */
bool kernel_rows_find(const char *text, struct kernel_functions *out, struct error *err);

/* Whether those processes, or that command, have an object of their own that is called "kernel". */
bool kernel_rows_has_namesake(const pid_vec *pids, char *const *launch);

/* It leaves the kernel alone until the first request. */
struct kernel_rows *kernel_rows_create(struct host *host, const struct timing_options *options);
void kernel_rows_destroy(struct kernel_rows *rows); /* accepts NULL */

/* With `may_wait`, a pattern for programs that matches nothing yet is no error. */
uint32_t kernel_rows_add_pattern(struct kernel_rows *rows, const char *text, bool may_wait,
                                 struct error *err);
uint32_t kernel_rows_add_callees(struct kernel_rows *rows, uint32_t id, struct error *err);
void kernel_rows_of_request(struct kernel_rows *rows, uint32_t number, timing_ids *out);
void kernel_rows_withdraw(struct kernel_rows *rows, uint32_t number);
bool kernel_rows_change(struct kernel_rows *rows, uint32_t id, enum timing_action action,
                        struct error *err);
void kernel_rows_reset(struct kernel_rows *rows, uint32_t id);
bool kernel_rows_set_threshold(struct kernel_rows *rows, uint32_t id, uint64_t threshold_ns);

/* Makes the probes what the calls above have asked for. */
bool kernel_rows_arm(struct kernel_rows *rows, struct error *err);

/* Adds these rows to a census. */
void kernel_rows_count(struct kernel_rows *rows, struct timing_census *census);

/* Nothing is counted before the first of these, or after the last. */
void kernel_rows_start(struct kernel_rows *rows);
void kernel_rows_tick(struct kernel_rows *rows);
void kernel_rows_stop(struct kernel_rows *rows);

/* Adds all the rows, whatever `since` is, after the others. A brief report has no stacks. */
void kernel_rows_report(struct kernel_rows *rows, const struct timing_query *query,
                        struct report *report);

/* Gives the report's rows their slowest calls, and their calls in flight stacks. With an interval,
 * it is like slow_calls_report_interval. */
void kernel_rows_report_calls(struct kernel_rows *rows, uint64_t interval, struct report *report);
