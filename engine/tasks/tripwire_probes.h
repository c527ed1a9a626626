/* Placing the tripwires of concerns/tripwires.h: on the C library's wrappers, on the system calls
 * with which other code may install a filter or make new code, and on the leak checker of the
 * sanitizers. This runs on the worker. */
#pragma once
#include "agent/tripwires.h"
#include "engine/tasks/choice.h"

/* Whether the program needs them even in a trace that has no other probes. */
bool tripwire_probes_need_agent(struct space_task *task);

/* Call the first once for each plan, and then the second for each object that is chosen. */
void tripwire_probes_prepare(struct space_task *task);
void tripwire_probes_choose(struct choice *choice);

/* Then this looks for code that can get no tripwires, and the last hears what became of each. */
void tripwire_probes_check_code(struct space_task *task);
void tripwire_probes_on_verdict(struct space *space, enum tripwire tripwire, bool is_planted);
