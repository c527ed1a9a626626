#include "tracer/stop_finder.h"

#include "base/clock.h"
#include "base/macros.h"

enum {
	MANY_TRACEES = 128,
	WALKS_PER_SWEEP = 32, /* a sweep costs about half as much as that many walks */
	REST_PER_WALK = 8,    /* after an empty walk, wait this many times its length */
	LONGEST_REST_NS = 8000000,
};

void stop_finder_expect(struct stop_finder *finder, pid_t tid)
{
	for (size_t i = 0; i < STOP_LIKELY_TIDS; i++)
		if (finder->likely_tids[i] == tid)
			return;
	finder->likely_tids[finder->oldest++ % STOP_LIKELY_TIDS] = tid;
}

static struct stop peek_among_many(struct stop_finder *finder, uint64_t now_ns)
{
	struct stop stop = {0};

	for (size_t i = 0; i < STOP_LIKELY_TIDS && stop.kind == STOP_NONE; i++)
		if (finder->likely_tids[i])
			stop = stop_peek(finder->likely_tids[i]);
	finder->owes_walk = now_ns < finder->next_walk_ns;
	if (stop.kind != STOP_NONE || finder->owes_walk)
		return stop;
	stop = stop_peek(0);
	if (stop.kind == STOP_NONE) {
		uint64_t rest_ns = (clock_now_ns() - now_ns) * REST_PER_WALK;

		finder->next_walk_ns = now_ns + MIN_OF(rest_ns, LONGEST_REST_NS);
	} else {
		finder->walks++;
		stop_finder_expect(finder, stop.tid);
	}
	return stop;
}

struct stop stop_finder_peek(struct stop_finder *finder, size_t tracees, uint64_t now_ns)
{
	finder->owes_walk = false;
	struct stop stop = tracees < MANY_TRACEES ? stop_peek(0) : peek_among_many(finder, now_ns);

	finder->stops += stop.kind != STOP_NONE;
	return stop;
}

bool stop_finder_wants_sweep(struct stop_finder *finder, size_t tracees)
{
	if (finder->walks < WALKS_PER_SWEEP && finder->stops <= WALKS_PER_SWEEP + tracees)
		return false;
	finder->stops = finder->walks = 0;
	return true;
}
