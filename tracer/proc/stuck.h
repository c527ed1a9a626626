/* What can keep a thread from stopping, or from running once it is let. These only read /proc. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

/* It is in a wait that no signal can hurry: for a disk, a mount, or the thaw of a version 1 cgroup.
 * A request to stop is met only after that. */
bool stuck_in_kernel(pid_t tid);

/* It is in a frozen version 2 cgroup. It can be stopped, but would never make a call of ours. */
bool stuck_in_freezer(pid_t tid);

/* Whether some thread of the process has either obstacle now, and still has after patience_ms. */
bool stuck_for_long(pid_t pid, unsigned patience_ms);
