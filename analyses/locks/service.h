/* The lock analysis, as the service "locks".
 *
 * If a client opens it on a running trace, its figures count from then. With "brief": true among a
 * report's parameters, it gives at most LOCKS_BRIEF_ROWS locks, the worst first, with no timeline,
 * no file and line in stacks and no hold histograms of uncontended locks. locks_seen counts all. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/vec.h"

struct locks;
struct service;

enum {
	LOCKS_BRIEF_ROWS = 500
};

struct locks_config {
	bool all; /* record uncontended events too */
	bool kernel;
	bool native; /* show the runtimes' own frames */

	/* FUNCTION patterns for the program's own locks. The lock is the first argument. */
	word_vec acquire, release;
};

extern const struct command locks_command;
extern const struct service locks_service, kernel_locks_service;

/* About what its probes have taken so far. host_shared_state gives the argument. */
uint64_t locks_cost_ns(const struct locks *locks);
