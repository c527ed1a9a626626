/* The status file of a thread, and its relatives and limits. Thread-safe. */
#pragma once
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

#include "tracer/proc/process.h"

/* A thread's user and group ids, in the order of the status file. */
enum {
	ID_REAL,
	ID_EFFECTIVE,
	ID_SAVED,
	ID_FILES, /* owns the files that it makes */
	ID_KINDS
};

struct status {
	char state;
	pid_t pid, parent, tracer;
	pid_t own_tid; /* in its own pid namespace */
	unsigned threads;
	uid_t uids[ID_KINDS];
	gid_t gids[ID_KINDS];
	int seccomp;         /* a SECCOMP_MODE */
	unsigned filters;    /* how many it has; at most 1 unless counts_filters */
	bool counts_filters; /* false before Linux 5.9 */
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

int status_of_zombie(pid_t pid); /* its wait status, or -1 */

/* These append. */
void status_threads(pid_t pid, pid_vec *out);
void status_descriptors(pid_t tid, pid_vec *out); /* the numbers of its open files */
void status_descendants(pid_t pid, pid_vec *out);

/* Closes our own descriptors, except the standard ones and `kept`. It avoids close_range, since a
 * seccomp filter that is older than that call may kill us for making it. */
void status_close_descriptors(int kept);

/* The soft RLIMIT_AS, RLIMIT_DATA or RLIMIT_STACK; UINT64_MAX if unlimited. */
uint64_t status_limit(pid_t pid, int resource);
