/* What the agent has for each thread: a private slot in the target, and a block in the arena. */
#pragma once
#include "engine/state/tracee.h"

/* For a thread in a quiet stop. Does nothing if it has a slot, or its space has no agent. */
void slots_give(struct tracee *tracee);
void slots_take_back(struct tracee *tracee); /* and its block */

/* For a thread that is to be let go. The first clears its slot register. The second is for one that
 * may still meet probes, which it then does as a thread that is past the limit on slots. */
void slots_clear_register(struct tracee *tracee);
void slots_point_at_shared(struct tracee *tracee);
