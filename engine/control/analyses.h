/* The engine's list of analyses. These calls are for the ptrace thread. */
#pragma once
#include "engine/state/engine_state.h"

/* Tells the agents which instances are open. */
void analyses_publish(const struct engine *engine);

/* Removes those in the range that were added through the view with this bit. */
void analyses_remove(struct engine *engine, uint64_t view, struct analysis_range range);
