/* What a waiting thread is waiting on, read without stopping or disturbing it. Thread-safe. */
#pragma once
#include "tracer/proc/activity.h"

/* A path, a socket's address, "pipe:[123]", "process 45", "sleep" or "page fault"; for poll and its
 * kin, the first few of those. NULL if the call does not tell, as with a futex. The caller frees
 * it. The thread must still be in that wait afterwards, or the answer may be wrong. */
char *wait_target_describe(pid_t tid, const struct activity_wait *wait);

/* The same in two steps. Only the first needs the thread to stay in its wait, and it is quick. The
 * second may take milliseconds, and frees the target. */
enum {
	WAIT_TARGET_PARTS = 2
};

struct wait_target {
	struct wait_target_part {
		char *text;      /* for a socket, its protocol */
		uint64_t socket; /* its inode, or 0 */
	} parts[WAIT_TARGET_PARTS];
};

struct wait_target wait_target_read(pid_t tid, const struct activity_wait *wait);
char *wait_target_name(pid_t tid, struct wait_target *target);
void wait_target_free(struct wait_target *target);

/* "recvfrom", which the caller frees; NULL for a negative number. */
char *system_call_name(long number);
