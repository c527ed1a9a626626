/* Turns what is demanded of one unit into hooks, a plan and a trampoline. It touches no process. */
#pragma once
#include "breakpoints/plan/demand.h"

struct agent_mapping;
struct trampoline;

/* Makes the unit's trampoline, which the caller releases, and adds its sites to the agent's tables.
 * If nothing is demanded of the unit, it only gives up the unit's claims, and returns NULL. */
struct trampoline *unit_probes_make(struct demands *demands, uint64_t unit,
                                    const struct plan_limits *limits, struct claims *claims,
                                    struct agent_mapping *agent_mapping);

/* Looks in the unit's trampoline for a trap that no want allows. Such a trampoline must not be
 * planted: whatever needs the trap is left out from now on, and the caller adds its wants anew. */
bool unit_probes_find_unwanted_trap(struct demands *demands, uint64_t unit,
                                    const struct trampoline *trampoline);
