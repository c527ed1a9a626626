/* What /proc says of a thread and its process. */
#pragma once
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "tracer/proc/process.h"

struct status {
	char state;
	pid_t pid, parent, tracer;
	pid_t own_tid;       /* in its own pid namespace */
	uid_t uid, file_uid; /* the real one, and that of the files that it makes */
	int seccomp;         /* a SECCOMP_MODE */
	unsigned filters;    /* how many it has; at most 1 unless counts_filters */
	bool counts_filters;
	uint64_t size_bytes, data_bytes, locked_bytes;
	uint64_t pending, blocked, ignored, caught; /* signals, the first in bit 0 */
	bool has_memory;                            /* false for a kernel thread or a zombie */
	bool has_shadow_stack;
};

bool status_read(pid_t tid, struct status *out);        /* false if the thread is gone */
bool status_read_living(pid_t tid, struct status *out); /* false for a zombie too */

/* The thread through which to read the process's memory: pid itself, unless that one has exited and
 * another lives. */
pid_t status_live_thread(pid_t pid);

/* What the scheduler says of a thread. */
struct scheduling {
	uint64_t ran_ns;   /* when it last ran, by its processor's own clock */
	uint64_t switches; /* how often it has gone to sleep or stopped */
};

bool status_scheduling(pid_t tid, struct scheduling *out);
int status_processor(pid_t tid);                /* where it last ran, or -1 */
int status_of_zombie(pid_t pid);                /* its wait status, or -1 */
int status_descriptor_flags(pid_t tid, int fd); /* as F_GETFL gives them */

/* These append. */
void status_threads(pid_t pid, pid_vec *out);
void status_descriptors(pid_t tid, pid_vec *out); /* the numbers of its open files */
void status_descendants(pid_t pid, pid_vec *out);

/* Closes our own descriptors, but for the standard ones and `kept`. A seccomp filter that is older
 * than close_range may kill for that. */
void status_close_descriptors(int kept);

/* A soft limit, by its line in the limits file ("Max address space"); UINT64_MAX if unlimited. */
uint64_t status_limit(pid_t pid, const char *name);
