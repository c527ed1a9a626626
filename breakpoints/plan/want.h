/* What an analysis asks of the engine. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "agent/site.h"

/* A probe that an analysis wants. Addresses are link-time values in the object. */
struct want {
	uint64_t addr; /* a function's first byte; for ON_INSTRUCTION, any instruction */

	/* CONSUMER_TIMING times the function under the consumer's id, whatever the moment. A
	 * function has only one such id. */
	struct consumer consumer;
	uint32_t instance; /* the id of the analysis, which the engine fills in */

	/* For ON_RETURN, the consumer also gets the entry's time and arguments. For timing, the
	 * arguments are saved, and the daemon is asked about slow calls. */
	bool paired;

	/* For ON_RETURN, the probe fires at every return of the functions that this one jumps to,
	 * whoever called them. The call then needs no frame. */
	bool at_tail_callee_returns;

	bool may_trap;    /* the user named it exactly; else it is left out if it needs a trap */
	bool all_or_none; /* it is also left out if the function's entry or an exit needs one */

	/* For ON_INSTRUCTION. A probe after one instruction can stand for one before the next,
	 * which may not be movable. A want with a partner is planted only if the partner is too. */
	bool fires_after;
	uint64_t partner; /* the address of another want in the same unit, or 0 */

	uint64_t code_start; /* where no range covers addr, the start of the code around it; or 0 */
	uint64_t semaphore;  /* a 16-bit counter that is raised while the probe is in, or 0 */
};
