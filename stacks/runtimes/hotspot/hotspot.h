/* Java on HotSpot 17 and 21. Any thread may make these calls. A tid is that of the process's own
 * namespace. */
#pragma once
#include "stacks/runtime.h"
#include "stacks/runtimes/hotspot/heap.h"

extern const struct runtime hotspot_runtime;

/* The lock that a thread waits for. */
struct hotspot_lock {
	struct hotspot_wait wait;
	char *class, *variable; /* as heap.h gives them */

	/* With these, the same thread's later waits can be told apart from inside the process. */
	uint64_t collections, monitor_object, reference_size;
};

/* The variable is looked for near the frames of the thread's stack, unless that is NULL. False if
 * no stack of the process has had Java's frames yet, or this is no Java thread. */
bool hotspot_find_lock(pid_t pid, pid_t tid, const struct stack *stack, struct hotspot_lock *out);
void hotspot_lock_free(struct hotspot_lock *lock);

/* The thread that holds the lock that this one waits for, or 0. */
pid_t hotspot_find_holder(pid_t pid, pid_t tid);

/* For the stack of a thread that is releasing a monitor. Compiled code does not record where that
 * is, so this puts the frames of the synchronized block in place of those that were near. */
void hotspot_place_release(struct stack *stack);
