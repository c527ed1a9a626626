/* Finding code that was changed by no system call of the target's: by another process, through
 * /proc/PID/mem or the file. The new code may make calls that no hook sees. Nothing announces such
 * a write, so the code is compared with its files now and then, and before it goes. */
#pragma once
#include "engine/state/tracee.h"

/* If a thread has relied on hooks since the last look. A change sends the space back to stops for
 * good, with a warning. */
void outside_writes_check(struct space *space);

/* The same just before the thread's process ends, or runs another program. */
void outside_writes_check_last(struct tracee *tracee);

/* Checks the next space, if it is time for that. */
void outside_writes_patrol(struct engine *engine);
