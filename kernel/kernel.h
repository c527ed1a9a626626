/* The kernel engine, for one trace. It knows which processes the trace is about, and tells each
 * library (kernel/library.h) that is opened on it. It never stops or changes a process.
 * One thread makes these calls. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "tracer/proc/files.h"

struct error;
struct kernel;

struct kernel_options {
	pid_vec pids;   /* the targets; borrowed */
	bool is_system; /* every process is traced, and the targets only say when the trace ends */
	bool follows;   /* their children too, those already running included */
	bool is_launched; /* the one target is traced only from its exec */
	pid_t command;    /* with this process, it makes up sonde */

	/* Called now and then during a long attach, which false gives up. May be NULL. */
	bool (*progress)(void *context, size_t done, size_t total);
	void (*say)(void *context, const char *text); /* that it will be long; may be NULL */
	void *context;
};

/* The error may be that of kernel_check_access. */
struct kernel *kernel_open(const struct kernel_options *options, struct error *err);
void kernel_close(struct kernel *kernel); /* after its libraries; accepts NULL */

const struct kernel_options *kernel_options(const struct kernel *kernel);

uint64_t kernel_now_ns(void); /* the clock that BPF reads, which no time namespace moves */

/* Appends the targets that are alive now, with the children that are followed. */
void kernel_targets(struct kernel *kernel, pid_vec *out);

/* The same, but every process if the whole system is traced. */
void kernel_processes(struct kernel *kernel, pid_vec *out);

/* How many children were not followed, because the table of targets was full. */
uint64_t kernel_missed_children(const struct kernel *kernel);
