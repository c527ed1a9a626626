/* The service "time": the timing analysis, with its slow calls and calls in flight. */
#pragma once
#include "analyses/timing/parts.h"
#include "base/command.h"
#include "daemon/service.h"

struct time_config {
	word_vec patterns; /* may be empty */
	struct timing_options options;
};

/* What `sonde top` and `sonde start` have in common with `sonde time`. */
#define TIME_SHARED "system " SHARED_TRACE SHARED_PROBES "no-agent "
extern const struct option_table time_options;

enum {
	UNATTENDED_OVERHEAD_PERCENT = 5 /* the default --max-overhead of top and start */
};

extern const struct command time_command;
extern const struct service time_service;

/* These two are for the service on the kernel engine too. */
struct timing_options time_full_options(const struct time_config *config); /* with defaults */
void time_summarise(const struct timing_census *census, struct buffer *summary);

/* From now on, says why a row's calls that take this long are slow; with 0, no longer. It needs no
 * engine_arm, but the row must have a threshold from slow_calls_set_threshold too. A trace that has
 * the option `why` explains every row, whatever this says. */
void time_explain(const struct time_parts *parts, uint32_t id, uint64_t threshold_ns);
