/* Finds the next stop among any number of tracees.
 *
 * Asking the kernel for any stop walks through every tracee, while asking for one thread's takes
 * the same time however many there are. So in a crowd, the threads that were last heard of are
 * asked first, and walks that find nothing get only a small share of the time. */
#pragma once
#include "tracer/stops.h"

enum {
	STOP_SUSPECTS = 8
};

/* A zeroed one is ready. */
struct stop_finder {
	pid_t suspects[STOP_SUSPECTS];
	unsigned oldest;
	unsigned stops, walks; /* since the last sweep; walks count only if they found one */
	uint64_t next_walk_ns;
	bool owes_walk; /* the last peek may have missed a stop: peek again by next_walk_ns */
};

/* Notes a thread that is likely to stop soon. */
void stop_finder_suspect(struct stop_finder *finder, pid_t tid);

/* As stop_peek(0) does, given how many tracees there are. */
struct stop stop_finder_peek(struct stop_finder *finder, size_t tracees, uint64_t now_ns);

/* Whether the caller should now ask every thread by its id. The same ones are always found first,
 * so a few hot threads could starve the rest; and many stops at once are found sooner that way. */
bool stop_finder_wants_sweep(struct stop_finder *finder, size_t tracees);
