/* What is wanted of each unit of one loaded object, and the trampolines that would serve it.
 * It touches no process. */
#pragma once
#include <stdbool.h>

#include "base/map.h"
#include "base/vec.h"
#include "breakpoints/plan/plan.h"
#include "breakpoints/plan/share.h"
#include "breakpoints/plan/want.h"

/* A zeroed one, given its code and bias, wants nothing. */
struct demands {
	struct code *code; /* borrowed */
	uint64_t bias;
	struct map units;   /* a unit's address -> its demand */
	address_vec dirty;  /* units whose trampolines may have to change */
	struct share share; /* of the units */
	size_t revision;    /* of the code, when the first unit was added */
};

/* Forgets every want, and marks the units that had one. */
void demands_clear(struct demands *demands);
void demands_free(struct demands *demands);
void demands_share(struct demands *copy, struct demands *demands); /* copied only if needed */

/* Whether something has been learnt of the code since these demands were begun. */
bool demands_are_outdated(const struct demands *demands);

/* Whether the want may not have a trap, and is known to need one. */
bool demands_leave_out(struct demands *demands, const struct want *want);

/* Also asks for the exits of whatever the function jumps to in this object. False if the want is
 * left out. */
bool demands_add(struct demands *demands, const struct want *want);

enum following {
	FOLLOW_IMPOSSIBLE, /* there is no code there that can be probed */
	FOLLOW_NEEDS_TRAP,
	FOLLOW_DONE,
};

/* Asks for the exits of the code at addr, which a tail call leads to. */
enum following demands_follow(struct demands *demands, uint64_t addr, bool may_trap);

/* Asks for a site with SITE_HANDLER at the start of a signal handler. */
void demands_mind_handler(struct demands *demands, uint64_t addr);

bool demands_has_exits(const struct demands *demands, uint64_t addr);      /* of the unit there */
bool demands_exits_may_trap(const struct demands *demands, uint64_t addr); /* likewise */

/* Whether a want opens a frame at that entry of the unit. This does not look at the code, which the
 * planner may be working on for another process. */
bool demands_has_frame(const struct demands *demands, uint64_t unit, uint64_t entry);

/* A hash of what a unit needs, for comparing with a trampoline's key; 0 if it needs nothing. */
uint64_t demands_key(const struct demands *demands, uint64_t unit);

/* The order in which to plan units, since neighbours compete for spare bytes. */
enum demand_turn {
	TURN_UNWANTED, /* it gives its bytes back */
	TURN_MAY_TRAP, /* so that no glob's match costs it a trap */
	TURN_OTHER,
	DEMAND_TURNS
};

enum demand_turn demands_turn(const struct demands *demands, uint64_t unit);

/* How a want is served. `trampolines` maps the address of each unit to what is planted there. */
struct verdict demands_verdict(struct demands *demands, const struct map *trampolines,
                               const struct want *want);
