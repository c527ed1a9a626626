/* A trace's rows are timed by the agent (timing.h) or by the kernel engine (kernel_rows.h). Each of
 * these calls is its namesake there, for whichever has the row or the request. */
#pragma once
#include "analyses/timing/timing.h"

/* The state of the service "time", as a service that builds on it gets it. In a trace that attaches
 * to no process, it has only `host` and `kernel`. */
struct time_parts {
	struct host *host;
	struct timing *timing;
	struct slow_calls *slow;
	struct in_flight *flight;
	struct why *why;
	struct kernel_rows *kernel;
};

bool time_is_kernel_row(uint32_t id);

uint32_t time_add_pattern(const struct time_parts *parts, const char *text, struct error *err);
uint32_t time_add_callees(const struct time_parts *parts, uint32_t id, struct error *err);
void time_request_rows(const struct time_parts *parts, uint32_t number, timing_ids *out);
void time_withdraw(const struct time_parts *parts, uint32_t number);
bool time_change(const struct time_parts *parts, uint32_t id, enum timing_action action,
                 struct error *err);
void time_reset_row(const struct time_parts *parts, uint32_t id);

/* Plants and removes probes as those have asked. */
bool time_arm(const struct time_parts *parts, struct error *err);
