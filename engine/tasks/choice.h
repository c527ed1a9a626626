/* Asking the analyses what they want, and planning it. This runs on the worker. */
#pragma once
#include "engine/state/task.h"

struct choice {
	struct space_task *task;
	const struct layout_object *loaded;
	struct object *object;
	uint32_t instance; /* the id of the analysis that is being asked */
};

/* The context of both is a task. The second gives the analyses their verdicts. */
void choice_plan(struct engine *engine, void *context);
void choice_report(struct engine *engine, void *context);
