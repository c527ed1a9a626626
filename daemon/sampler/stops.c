/* Taking a running thread's stack by stopping it. */
#include "daemon/sampler/private.h"

#include "base/clock.h"
#include "daemon/engine.h"
#include "tracer/layout.h"

/* What a thread loses by a stop, apart from the copying: two wake-ups. */
#define STOP_COST_NS (40 * NS_PER_US)

static void capture(void *context, struct tracee *tracee)
{
	struct stop *stop = context;

	stop->time_ns = clock_now_ns();
	stack_capture(tracee, &stop->stack);
	stop->copy_ns = clock_now_ns() - stop->time_ns;
}

bool sampler_take_stop(struct sampler *sampler, pid_t tid, uint64_t count, struct stop *stop)
{
	*stop = (struct stop){.count = count};
	engine_visit(sampler->engine, tid, true, capture, stop);
	sampler->cost_ns += STOP_COST_NS + stop->copy_ns;
	return stop->stack.layout;
}

void sampler_hand_over_stop(struct sampler *sampler, struct stop *stop)
{
	struct sample sample = {.pid = stop->stack.pid,
	                        .tid = stop->stack.tid,
	                        .cpu = -1,
	                        .time_ns = stop->time_ns,
	                        .count = stop->count,
	                        .system_call = SAMPLE_NO_SYSTEM_CALL};

	sampler_hand_over(sampler, &stop->stack.copy, &sample);
	stack_capture_free(&stop->stack);
}
