/* The names of the system's threads, including those that have ended recently. One thread at a time
 * makes these calls. */
#pragma once
#include "base/map.h"
#include "kernel/stacks/changes.h"
#include "report/report.h"

/* A zeroed one is empty. */
struct task_names {
	struct map tasks; /* by tid */
	VEC(pid_t) ended;
};

void task_names_free(struct task_names *names);

void task_names_apply(struct task_names *names, const struct change *change);
void task_names_note(struct task_names *names, pid_t pid, pid_t tid, const char *name);
void task_names_read(struct task_names *names, pid_t pid); /* of all its threads, from /proc */

/* The caller frees the name, which is NULL if the thread is not known. */
struct report_thread task_names_find(struct task_names *names, pid_t tid);

/* Names the threads that the report mentions and their processes, unless it names them already. */
void task_names_report(struct task_names *names, struct report *report);
