/* When a clock's next tick is due. */
#include "sampler/private.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "tracer/own_filter.h"

/* Over time, ticks use at most a quarter of a CPU, so with very many threads they come less often.
 * The allowance that ticks leave unused is saved for this long. It pays for a cost that comes once,
 * such as reading a file's symbols, after which a pause would only leave the target unwatched. */
#define SAVED_NS (2 * NS_PER_S)
#define SHORTEST_SLICE_NS (100 * NS_PER_US) /* the least that the kernel grants */

enum {
	CPU_PARTS = 4
};

struct pace pace_begin(uint64_t period_ns, uint64_t now_ns)
{
	return (struct pace){.period_ns = period_ns,
	                     .ticked_ns = now_ns,
	                     .due_ns = now_ns + period_ns,
	                     .random[1] = (unsigned short)now_ns};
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

uint64_t pace_random_moment(struct pace *pace)
{
	return pace->due_ns + (uint64_t)(erand48(pace->random) * (double)pace->period_ns);
}

void pace_wake_promptly(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t slice_ns, deadline_ns, period_ns;
	} attributes; /* struct sched_attr, whose header clashes with the C library's */

	/* A timer with slack would tend to expire together with those of the target. */
	prctl(PR_SET_TIMERSLACK, 1);

	/* From Linux 6.12, a thread with a short time slice may preempt those with longer ones. */
	if (!own_filter_tolerates(SYS_sched_getattr) || !own_filter_tolerates(SYS_sched_setattr) ||
	    syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) ||
	    attributes.policy != SCHED_OTHER)
		return;
	attributes.slice_ns = SHORTEST_SLICE_NS;
	syscall(SYS_sched_setattr, 0, &attributes, 0);
}
