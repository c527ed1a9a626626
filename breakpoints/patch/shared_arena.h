/* The memory behind the arena: a sealed memfd, or else a file in the target's own file system. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "agent/arena.h"

struct error;
struct mapping;

struct shared_arena {
	struct arena arena;
	size_t mapped;
	int fd;

	/* For a file, which keeps its name until the end so that later programs can open it. */
	char path[64]; /* as the target sees it; "" for a memfd */
	int folder;
	atomic_uint cuts; /* how often it was found cut short, which loses what was in it */
};

bool shared_arena_create(struct shared_arena *shared, struct error *err);
void shared_arena_destroy(struct shared_arena *shared);

/* These two are only for an arena that no target has mapped yet. The first leaves about
 * `spare_bytes` unused. The second makes it small too, and moves it to a file that thread tid can
 * name. From then on no thread of ours may block SIGBUS. One arena in a process can be moved. */
void shared_arena_shrink(struct shared_arena *shared, uint64_t spare_bytes);
bool shared_arena_move(struct shared_arena *shared, pid_t tid);

/* For targets that may come under a limit on their address space: gives up the room that only
 * several analyses of one kind would need, unless it is in use. No target may have it mapped. */
void shared_arena_narrow(struct shared_arena *shared);
bool shared_arena_is_wide(const struct shared_arena *shared);

/* After a SIGBUS in it, gives the file its size back. False if the access would fault again. */
bool shared_arena_mend(struct shared_arena *shared);

/* For cleaning up after a dead sonde: whether a mapping's path is an arena's, and removing its file
 * from the root of thread tid. */
bool shared_arena_is_named(const char *path);
void shared_arena_unlink(pid_t tid, const struct mapping *mapping);
