/* The tasks that bring each address space's probes up to date, while its threads mostly run.
 *
 * A task goes in steps. Between them, while the worker has it or while a thread cannot be stopped,
 * the ptrace thread deals with stops and with the tasks of other spaces. */
#pragma once
#include "engine/state/task.h"

/* Takes the task of one space as far as it can go. False if none could go on. */
bool space_task_advance_any(struct engine *engine);

/* Reads the layout outside a task, and turns the stop loop meanwhile. */
void space_task_read_layout(struct space *space);
