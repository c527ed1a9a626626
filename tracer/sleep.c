#include "tracer/sleep.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "tracer/status.h"
#include "tracer/trials.h"

/* The scheduler's clock leaves out interrupts and stolen time, so this lead only grows, and a
 * moment in the past that is moved by today's lead comes out late rather than early. */
static uint64_t measure_lead_ns(unsigned processor)
{
	struct scheduling own = {0};
	cpu_set_t before, there;

	CPU_ZERO(&there);
	CPU_SET(processor, &there);
	if (!trials_survives(SYS_sched_setaffinity) ||
	    sched_getaffinity(0, sizeof(before), &before) ||
	    sched_setaffinity(0, sizeof(there), &there))
		return 0;
	clock_read_ns(CLOCK_THREAD_CPUTIME_ID); /* which brings our own record up to date */
	status_scheduling(gettid(), &own);
	uint64_t now_ns = clock_now_ns();

	sched_setaffinity(0, sizeof(before), &before);
	return own.ran_ns ? now_ns - own.ran_ns : 0;
}

struct sleep sleep_note(pid_t tid, struct sleep_clocks *clocks)
{
	struct scheduling first, second;
	int processor;

	/* If the two readings are alike, the thread did not run in the middle of either. */
	if (!status_scheduling(tid, &first) || (processor = status_processor(tid)) < 0 ||
	    !status_scheduling(tid, &second) || first.ran_ns != second.ran_ns)
		return (struct sleep){0};
	uint64_t key = (uint64_t)processor + 1, lead_ns = (uintptr_t)map_get(&clocks->leads, key);

	if (!lead_ns && (lead_ns = measure_lead_ns((unsigned)processor)))
		map_put(&clocks->leads, key, (void *)lead_ns);
	return (struct sleep){lead_ns ? first.ran_ns + lead_ns : 0, first.switches};
}

void sleep_clocks_free(struct sleep_clocks *clocks)
{
	map_free(&clocks->leads);
}

uint64_t sleep_began_ns(const struct sleep *sleep, pid_t tid)
{
	struct scheduling now;

	return sleep->since_ns && status_scheduling(tid, &now) &&
	                       now.switches == sleep->switches + 1
	               ? sleep->since_ns
	               : 0;
}
