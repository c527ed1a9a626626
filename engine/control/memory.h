/* Arena memory that outlasts no trace, so that a daemon can serve any number of them in turn. */
#pragma once
#include "engine/state/engine_state.h"

void memory_retire_all(struct engine *view);
