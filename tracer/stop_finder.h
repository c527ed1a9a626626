/* Finds the next stop among any number of tracees.
 *
 * To report a stop of any thread, the kernel walks through every tracee. Asking about one thread
 * takes constant time. So when there are many tracees, those that are likely to stop are asked
 * first, and walks that find nothing are limited to a small share of the time. */
#pragma once
#include "tracer/stops.h"

enum {
	STOP_LIKELY_TIDS = 8
};

/* A zeroed one is ready. */
struct stop_finder {
	pid_t likely_tids[STOP_LIKELY_TIDS];
	unsigned oldest;
	unsigned stops, walks; /* since the last sweep; only walks that found a stop count */
	uint64_t next_walk_ns;
	bool owes_walk; /* the last peek may have missed a stop: peek again by next_walk_ns */
};

/* Notes a thread that is likely to stop soon. */
void stop_finder_expect(struct stop_finder *finder, pid_t tid);

/* As stop_peek(0) does, given how many tracees there are. */
struct stop stop_finder_peek(struct stop_finder *finder, size_t tracees, uint64_t now_ns);

/* Whether the caller should now sweep, which means asking every thread by its id. A walk always
 * finds the same threads first, so a few busy ones could starve the rest. A sweep is also faster
 * when many threads have stopped at once. */
bool stop_finder_wants_sweep(struct stop_finder *finder, size_t tracees);
