/* The heap analysis, as the service "heap".
 *
 * If a client opens it on a running trace, its figures count from then. With "brief": true among a
 * report's parameters, it gives the HEAP_BRIEF_SITES sites that have the most live, as many of
 * those that allocate most, and one more that sums up the others. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct heap;
struct service;

enum {
	HEAP_BRIEF_SITES = 250
};

struct heap_config {
	const char *sample; /* as it was typed, since "0" differs from the default */
	bool kernel;
	bool native; /* show the runtimes' own frames */

	/* The program's own allocator, as FUNCTION or FUNCTION@ARGUMENT. */
	word_vec alloc, free;
};

extern const struct command heap_command;
extern const struct service heap_service, kernel_heap_service;

/* About what its probes have taken so far. host_shared_state gives the argument. */
uint64_t heap_cost_ns(const struct heap *heap);
