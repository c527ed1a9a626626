/* The machine's processes, and what would stand in the way of tracing each, from /proc alone. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/vec.h"

enum obstacle {
	OBSTACLE_NONE,
	OBSTACLE_SONDE, /* a sonde traces it, and may share it */
	OBSTACLE_YAMA,  /* Yama refuses, unless the process lets anyone trace it */
	OBSTACLE_TRACED,
	OBSTACLE_PROTECTED,
	OBSTACLE_USER,
	OBSTACLE_FORBIDDEN,
};

struct process {
	pid_t pid;
	char *user, *command;
	pid_t parent;
	uint64_t program; /* identifies its file; 0 if that cannot be seen */
	size_t workers;   /* the descendants that it has through processes of its own program */
	uint64_t cpu_ticks;
	double cpu_percent;        /* since the last scan, or at first over its whole life */
	double family_cpu_percent; /* with its workers' */
	enum obstacle obstacle;
};

/* Empty when zeroed. */
struct processes {
	VEC(struct process) list; /* those with no obstacle first, then the busiest */
	uint64_t scanned_ns;
};

/* The credentials of this sonde, and Yama's setting. */
struct tracing_rights {
	uid_t uid;
	gid_t gid;
	bool privileged; /* has CAP_SYS_PTRACE */
	int yama_scope;
};

struct process_status {
	uid_t uids[3]; /* real, effective, saved */
	gid_t gids[3];
	bool dumpable, traced, traced_by_sonde;
};

enum obstacle obstacle_find(const struct tracing_rights *rights,
                            const struct process_status *status);
const char *obstacle_name(enum obstacle obstacle);   /* "other user", or "" */
const char *obstacle_remedy(enum obstacle obstacle); /* sentences, or "" */

static inline bool obstacle_is_certain(enum obstacle obstacle)
{
	return obstacle >= OBSTACLE_TRACED;
}

/* What a process's descendants are. Most of a server's run its own program, and most of a shell's
 * or an init's run others. */
enum family {
	FAMILY_NONE,
	FAMILY_WORKERS,
	FAMILY_STRANGERS,
};

enum family process_family(pid_t pid);

/* Leaves out kernel threads, zombies and this process. */
void processes_scan(struct processes *processes);
void processes_free(struct processes *processes);
