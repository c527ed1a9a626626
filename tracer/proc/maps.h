/* A process's mappings, as /proc lists them. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/vec.h"

struct error;

struct mapping {
	uint64_t start, end, offset;
	uint64_t device, inode; /* inode is 0 where no file is mapped */
	const char *path; /* "" if anonymous, "[stack]" and the like; never with " (deleted)" */
	bool readable, writable, executable, shared, deleted;
	bool is_unforked; /* by MADV_DONTFORK; only maps_read_with_advice finds that */
};

/* A zeroed one is empty. */
struct maps {
	VEC(struct mapping) list; /* by address */
	char *text;               /* holds the paths */
};

/* Replaces maps with the mappings of the process that thread tid belongs to. A leader that has
 * exited has none, so pass a thread that is alive. */
bool maps_read(pid_t tid, struct maps *maps, struct error *err);

/* The same, but far slower, since the kernel counts every page for it. */
bool maps_read_with_advice(pid_t tid, struct maps *maps);

/* The same from the text of a maps file, which it takes over. */
void maps_parse(char *text, struct maps *maps);

const struct mapping *maps_find(const struct maps *maps, uint64_t addr); /* or NULL */
void maps_free(struct maps *maps);
