/* Leaving a space's processes as they were found. */
#pragma once
#include "engine/state/tracee.h"

/* If a thread cannot be stopped, this stays the goal of the space's next task. */
void detach_space(struct space *space);
