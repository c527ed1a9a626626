/* Placing the tripwires of concerns/tripwires.h: on the C library's wrappers, and on the leak
 * checker of the sanitizers, which makes its system calls itself. This runs on the worker. */
#pragma once
#include "engine/tasks/choice.h"

/* Whether the program needs them even in a trace that has no other probes. */
bool tripwire_probes_need_agent(struct space_task *task);
void tripwire_probes_choose(struct choice *choice);
