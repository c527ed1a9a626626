/* Finds threads that cannot stop, or cannot run when they are resumed. These only read /proc. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

/* Whether the thread is in a wait that no signal can end: for a disk, a mount, or the thaw of a
 * version 1 cgroup. It obeys a request to stop only after that wait. */
bool stuck_in_kernel(pid_t tid);

/* Whether the thread is in a frozen version 2 cgroup. It can be stopped, but it would never run a
 * system call that we inject. */
bool stuck_in_freezer(pid_t tid);

/* Whether some thread of the process is stuck in either way now, and still is after patience_ms. */
bool stuck_for_long(pid_t pid, unsigned patience_ms);
