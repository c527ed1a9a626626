/* The forks, execs, exits, new names and new mappings of code of every process, from perf events.
 *
 * A thread of its own opens each file as soon as it hears that it was mapped, while the process or
 * its parent is still there to find it by. The changes then wait to be taken in the order of their
 * times, which are by the kernel's clock. One thread at a time makes these calls. */
#pragma once
#include "tracer/proc/maps.h"

struct changes;
struct error;
struct image;

enum {
	TASK_NAME_SIZE = 16
};

enum change_kind {
	CHANGE_FORK, /* of a process or a thread */
	CHANGE_EXEC,
	CHANGE_NAME,
	CHANGE_EXIT, /* of a thread */
	CHANGE_MAPPING,
	CHANGE_LOST, /* the kernel had no room for some others */
};

struct change {
	uint64_t time_ns;
	enum change_kind kind;
	pid_t pid, tid, parent_pid, parent_tid;
	char name[TASK_NAME_SIZE];
	struct mapping mapping;
	struct image *image; /* NULL if the code is in no file, or in one that cannot be read */
};

struct changes *changes_start(struct error *err);
void changes_stop(struct changes *changes); /* those that have come can still be taken */
void changes_free(struct changes *changes); /* accepts NULL */

/* Hands over each change up to that time, which is not in the future. */
void changes_take(struct changes *changes, uint64_t until_ns,
                  void (*apply)(void *context, const struct change *change), void *context);

/* Whether an exec or a fork is still to be taken that gives the pid another address space. */
bool changes_will_replace(struct changes *changes, pid_t pid);
