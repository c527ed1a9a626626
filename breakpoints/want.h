/* What an analysis asks of the engine. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "agent/site.h"

/* A probe that an analysis wants. Addresses are link-time values in the object. */
struct want {
	uint64_t addr;            /* a function's first byte; for ON_INSTRUCTION, any instruction */
	struct consumer consumer; /* CONSUMER_TIMING times the function under that id, whatever the
	                           * moment; a function has one such id */
	bool paired;              /* ON_RETURN: give the consumer the entry's time and arguments.
	                           * Timing: save the arguments, and ask about slow calls */
	bool spreads;       /* ON_RETURN: spares the call a frame, by firing at every return of
	                     * what the function jumps to, whoever called that */
	uint64_t semaphore; /* a 16-bit counter that is raised while the probe is in, or 0 */
};
