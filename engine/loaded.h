/* The traced processes and the objects that they have loaded, at one moment. Not for an engine
 * callback. */
#pragma once
#include "engine/engine.h"

struct layout_object;
struct pattern;

struct loaded {
	engine_process_vec processes;
	VEC(const struct layout_object *) objects; /* those that can be read, process by process */
};

struct loaded loaded_read(struct engine *engine);
void loaded_free(struct loaded *loaded);

/* For a guardian, which has no engine: gives a process's layout, and keeps it in the struct loaded
 * that is the context, which starts zeroed. NULL if the process has ended. */
struct layout *loaded_find_layout(void *context, pid_t pid);

/* Says why a pattern matches nothing in them, and what comes near. Returns false. */
bool loaded_explain_miss(struct engine *engine, const struct pattern *pattern, struct error *err);
