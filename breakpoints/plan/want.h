/* What an analysis asks of the engine. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "agent/site.h"

/* Which of the ways into or out of an instruction a probe sees. */
enum edge_point {
	POINT_ARRIVAL, /* all ways in but the branches of its own unit */
	POINT_BEFORE,  /* all ways in */
	POINT_TAKEN,   /* the way out of a return, a jump or a branch that is taken */
	POINT_AFTER,   /* the way on to the next */
};

enum region_action {
	REGION_NONE,
	REGION_COUNT,
	REGION_ENTER, /* counts, and starts the clock */
	REGION_LEAVE,
	REGION_ABANDON,   /* an exception has left it */
	REGION_HAND_OVER, /* it ends in a tail call, and lasts until that returns */
};

/* A probe where control enters or leaves a region: see breakpoints/regions/region.h. */
struct edge_probe {
	uint64_t addr;
	uint8_t point, action;
	uint16_t slot; /* differs between parts of a region that may be under way in one call */
	uint32_t size; /* of that part: of two that begin or end together, the larger is outside */

	/* The function's frame, as in struct frame_base but with the agent's register numbers. */
	uint8_t base;
	bool is_indirect;
	int32_t offset;
};

/* A probe that an analysis wants. Addresses are link-time values in the object. */
struct want {
	uint64_t addr; /* a function's first byte; for ON_INSTRUCTION, any instruction */

	/* CONSUMER_TIMING times the function under the consumer's id, whatever the moment. That
	 * id includes the lane, and each instance has only one for a function. */
	struct consumer consumer;
	uint32_t instance; /* the id of the analysis, which the engine fills in */

	/* For ON_RETURN, the consumer also gets the entry's time and arguments. For timing, the
	 * arguments are saved, and the daemon is asked about slow calls. */
	bool paired;

	/* For ON_RETURN, the probe fires at every return of the functions that this one jumps to,
	 * whoever called them. The call then needs no frame. */
	bool at_tail_callee_returns;

	/* With that, it fires at an indirect tail jump too, and not where that leads. */
	bool at_indirect_jumps;

	/* The function's own calls of this part, and its jumps to it, are no entries. It needs
	 * frames for that, and so does the rest of the function. See symbols/parts.h. */
	bool is_part;

	bool may_trap;    /* the user named it exactly; else it is left out if it needs a trap */
	bool all_or_none; /* it is also left out if the function's entry or an exit needs one */

	/* For ON_INSTRUCTION. A probe after one instruction can stand for one before the next,
	 * which may not be movable. A want with a partner is planted only if the partner is too. */
	bool fires_after;
	uint64_t partner; /* the address of another want in the same unit, or 0 */

	/* For ON_INSTRUCTION, unless its action is REGION_NONE. Timing does the action, under the
	 * consumer's id; any other consumer just fires there. */
	struct edge_probe edge;

	/* For timing CPython's loop, with the id 0. It must last as long as the analysis. */
	const struct python_probe *python;

	uint64_t code_start; /* where no range covers addr, the start of the code around it; or 0 */
	uint64_t semaphore;  /* a 16-bit counter that is raised while the probe is in, or 0 */
};
