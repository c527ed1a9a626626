/* What it costs that hooks wait for the daemon's answers, as a slow call does for its stack.
 *
 * Threads wait side by side and use no processor meanwhile, so the sum of their waits can be far
 * more than the time that has passed. The program is slowed by as much as a typical one of them is.
 * So each wait counts by its thread's share of all the recent waiting. */
#include <math.h>

#include "base/clock.h"
#include "engine/costs/costs.h"

#define FADE_NS (10 * NS_PER_S)

static double add_faded(struct recent_asks *asks, double more_ns, uint64_t now_ns)
{
	asks->ns = MAX_OF(asks->ns * exp(-(double)(now_ns - asks->at_ns) / FADE_NS) + more_ns, 0);
	asks->at_ns = now_ns;
	return asks->ns;
}

void ask_costs_add(struct tracee *tracee, double waited_ns)
{
	struct costs *costs = &engine_of(tracee)->costs;
	uint64_t now_ns = clock_now_ns();
	double own_ns = add_faded(&tracee->costs.asks, waited_ns, now_ns);
	double all_ns = add_faded(&costs->asks, waited_ns, now_ns);

	costs->totals.asks_ns += waited_ns * MIN_OF(own_ns / (all_ns + 1), 1);
}

/* Brief threads that follow each other do not wait side by side. */
void ask_costs_forget(struct tracee *tracee)
{
	uint64_t now_ns = clock_now_ns();

	add_faded(&engine_of(tracee)->costs.asks, -add_faded(&tracee->costs.asks, 0, now_ns),
	          now_ns);
	tracee->costs.asks.ns = 0;
}
