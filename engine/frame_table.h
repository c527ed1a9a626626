/* Reads a process's calls in flight from any thread, and is cheap enough to do so each millisecond.
 * Unlike engine_calls_in_flight, it also gives the calls that an exception has abandoned. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/map.h"
#include "base/vec.h"

/* Where the agent is in a process, as engine_processes gives it. Zeroed if there is none yet. */
struct frame_table {
	uint64_t start, end; /* of all that sonde has mapped for it */
	uint64_t agent, frames, used_pages;
	uint32_t page_count;
	uint16_t generation;
};

struct live_call {
	uint32_t function;
	pid_t tid; /* at its entry; untrusted */
	uint64_t started_ticks;
	uint64_t goroutine; /* the address of its record in Go; else 0 */
};

typedef VEC(struct live_call) live_call_vec;

/* Appends the timed calls, reading through thread tid. `sites` is a cache, which starts empty and
 * must be emptied when the probes change. Returns false if the memory cannot be read. */
bool frame_table_read(const struct frame_table *table, pid_t tid, struct map *sites,
                      live_call_vec *out);
