/* The service "time": the timing analysis, with its slow calls and calls in flight. */
#pragma once
#include "analyses/timing/timing.h"
#include "daemon/service.h"

struct time_config {
	const char *const *patterns; /* may be none */
	size_t pattern_count;
	struct timing_options options;
	bool follow;
};

extern const struct service time_service;

/* Its state, as host_service(host, "time") gives it to a service that builds on it. */
struct time_parts {
	struct timing *timing;
	struct slow_calls *slow;
	struct in_flight *flight;
};
