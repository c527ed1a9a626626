/* The names that a JIT compiler gives its code in /tmp/perf-PID.map. Thread-safe.
 *
 * An address can be used again for other code, which then gets a later line. So a stack carries a
 * mark, which says how much of the map had been written when it was taken. Taking a mark also keeps
 * the map within reach, for when the process and its container have gone. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
	PERF_MAP_NO_MARK,    /* stands for the latest */
	PERF_MAP_FIRST_MARK, /* nothing had been written */
};

/* For a thread that is stopped. It takes microseconds, and gives no mark rather than wait. */
uint64_t perf_map_mark_now(pid_t pid);

/* For a stack that has generated code, soon after it was taken. It returns `mark` if that is one,
 * and otherwise works one out from the time, which may be 0 for now. */
uint64_t perf_map_mark_at(pid_t pid, uint64_t mark, uint64_t time_ns);

/* The name, which the caller frees; or NULL. The first one from a huge map is slow. */
char *perf_map_name(pid_t pid, uint64_t addr, uint64_t mark);

/* The same for when a thread is waiting: NULL too while much of the map is unread. */
char *perf_map_name_quickly(pid_t pid, uint64_t addr, uint64_t mark);
