/* What a waiting thread is waiting on, read without stopping or disturbing it. Thread-safe. */
#pragma once
#include "tracer/proc/activity.h"

/* A path, a socket's address, "pipe:[123]", "process 45", "sleep" or "page fault"; for poll and its
 * kin, the first few of those. NULL if the call does not tell, as with a futex. The caller frees
 * it. The thread must still be in that wait afterwards, or the answer may be wrong. */
char *wait_target_describe(pid_t tid, const struct activity_wait *wait);

/* "recvfrom", which the caller frees; NULL for a negative number. */
char *system_call_name(long number);
