/* The worker's cache of what is known of each file's code. Only the worker may use it. */
#pragma once
#include "engine/state/engine_state.h"

/* Gives an object's demands its code, if it may be probed. */
void images_open_code(struct engine *engine, struct object *object);

/* Lets go of the files that no process has loaded any more. */
void images_tidy(struct engine *engine);
