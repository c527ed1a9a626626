/* Whether a cgroup's CPU quota has held the traced processes back. To a thread that looks like any
 * other wait for a processor, so only the cgroup's own counters tell. */
#pragma once
#include <sys/types.h>

struct quotas;
struct report;

struct quotas *quotas_create(void);
void quotas_free(struct quotas *quotas);

/* Counts from now on for the process's cgroup, and for those above it. */
void quotas_watch(struct quotas *quotas, pid_t pid);

/* Adds a note for each cgroup that has used up its quota since. */
void quotas_report(struct quotas *quotas, struct report *report);
