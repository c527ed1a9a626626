/* How long a thread has been asleep. The scheduler keeps when it last ran, until it is woken, so
 * this must be noted before the thread is interrupted. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

#include "base/map.h"

struct sleep {
	uint64_t since_ns; /* by clock_now_ns, and never too early; 0 if it is not known */
	uint64_t switches; /* how often the thread had gone to sleep */
};

/* Each processor has its own scheduler clock, which is read by running there. A zeroed one has read
 * none yet. The clocks drift, so use it only for a moment. */
struct sleep_clocks {
	struct map leads; /* a processor's number + 1 -> how far its clock is behind ours */
};

struct sleep sleep_note(pid_t tid, struct sleep_clocks *clocks);
void sleep_clocks_free(struct sleep_clocks *clocks);

/* For a thread in a stop: since_ns if that stop ended the very sleep that was noted, and else 0. */
uint64_t sleep_began_ns(const struct sleep *sleep, pid_t tid);
