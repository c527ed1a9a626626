/* When a clock's next tick is due. */
#include "daemon/sampler/private.h"

#include "base/clock.h"
#include "base/macros.h"

/* Over time, ticks use at most a quarter of a CPU: with very many threads they are spread out. A
 * cost that comes once, such as reading a file's symbols, is paid from what earlier ticks left
 * unused, since a rest after it would only leave the target unwatched for longer. */
#define SAVED_NS (2 * NS_PER_S)

enum {
	CPU_PARTS = 4
};

struct pace pace_begin(uint64_t period_ns, uint64_t now_ns)
{
	return (struct pace){
	        .period_ns = period_ns, .ticked_ns = now_ns, .due_ns = now_ns + period_ns};
}

uint64_t pace_take_periods(struct pace *pace, uint64_t now_ns)
{
	uint64_t periods = now_ns < pace->due_ns ? 0 : (now_ns - pace->ticked_ns) / pace->period_ns;

	pace->ticked_ns += periods * pace->period_ns;
	return periods;
}

void pace_charge(struct pace *pace, uint64_t cpu_ns)
{
	uint64_t earliest_ns = pace->ticked_ns - MIN_OF(pace->ticked_ns, SAVED_NS);

	pace->rested_ns = MAX_OF(pace->rested_ns, earliest_ns) + CPU_PARTS * cpu_ns;
	pace->due_ns = MAX_OF(pace->ticked_ns + pace->period_ns, pace->rested_ns);
}
