/* Finds the lines of a perf map by address. Each line is "START SIZE NAME", in hexadecimal.
 *
 * A map can be huge and can keep growing, so each line is read once, and names stay in the file. */
#pragma once
#include <stdbool.h>

#include "base/map.h"
#include "base/vec.h"

/* A line, in the list of one block of addresses that it covers. */
struct perf_map_link {
	uint64_t start, size, name_offset;
	uint32_t name_length, older; /* the latter is the number of the next link, or 0 */
};

/* A zeroed one is empty. */
struct perf_map_index {
	uint64_t read_size;   /* how much of the file it covers */
	bool is_in_long_line; /* there, in a line whose start has been taken already */
	struct map newest;    /* from a block of addresses to a link's number, from 1 up */
	VEC(struct perf_map_link) links;
};

void perf_map_index_free(struct perf_map_index *index);

/* Reads on, up to `size`. A last line with no newline is still being written, and is left. */
void perf_map_index_extend(struct perf_map_index *index, int fd, uint64_t size);

/* The name of addr when the file had that size, which the caller frees; or NULL. That is the last
 * line for it until then, or else the first one since. */
char *perf_map_index_name(const struct perf_map_index *index, int fd, uint64_t addr, uint64_t size);
