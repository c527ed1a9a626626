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
	uint32_t instance;        /* the id of the analysis, which the engine fills in */
	bool paired;              /* ON_RETURN: give the consumer the entry's time and arguments.
	                           * Timing: save the arguments, and ask about slow calls */
	bool at_tail_callee_returns; /* ON_RETURN: spares the call a frame, by firing at every
	                              * return of what the function jumps to, whoever called that */
	bool may_trap;    /* the user named it exactly; else it is left out if it needs an int3 */
	bool all_or_none; /* it is also left out if the function's entry or an exit needs one */
	bool fires_after; /* ON_INSTRUCTION: where it runs on to the next, which may be fixed */
	uint64_t partner; /* ON_INSTRUCTION: another want in its unit; without that, it stays out */
	uint64_t code_start; /* where no range covers addr, the start of the code around it; or 0 */
	uint64_t semaphore;  /* a 16-bit counter that is raised while the probe is in, or 0 */
};
