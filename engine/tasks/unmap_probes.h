/* The engine's hooks around the system calls that may take memory away, which let the agent
 * remember the pages that it can read: see agent/reading/unmaps.h. A process gets them when a
 * thread asks, and keeps them unless one cannot be planted. */
#pragma once
#include "engine/tasks/choice.h"

void unmap_probes_begin(struct space_task *task);
void unmap_probes_choose(struct choice *choice);   /* on the worker */
void unmap_probes_finish(struct space_task *task); /* while the threads are held */
void unmap_probes_survey(struct space_task *task); /* and then once they run again */
