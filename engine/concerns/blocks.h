/* Handing the arena's per-thread blocks from threads that have ended to new ones. */
#pragma once
#include "engine/state/engine_state.h"

struct engine_block *blocks_take(struct engine *engine, pid_t pid, pid_t tid); /* NULL if full */

/* The block is used again after engine_each_block has shown it once more. */
void blocks_end(struct engine *engine, struct engine_block *block);
