/* Taking a running thread's stack by stopping it. */
#include "sampler/private.h"

#include "base/clock.h"
#include "engine/engine.h"
#include "tracer/proc/layout.h"

/* What a thread loses by a stop, apart from the copying: two wake-ups. */
#define STOP_COST_NS (40 * NS_PER_US)

struct request {
	struct sampler *sampler;
	uint64_t count;
	struct stop *stop;
};

bool sampler_copy_stop(struct sampler *sampler, struct tracee *tracee, uint64_t count,
                       struct stop *stop)
{
	*stop = (struct stop){.time_ns = clock_now_ns(), .count = count};
	bool is_copied = count && stack_capture(tracee, &stop->stack);

	sampler->cost_ns += STOP_COST_NS + clock_now_ns() - stop->time_ns;
	return is_copied;
}

static void copy_on_visit(void *context, struct tracee *tracee)
{
	const struct request *request = context;

	sampler_copy_stop(request->sampler, tracee, request->count, request->stop);
}

bool sampler_take_stop(struct sampler *sampler, pid_t tid, uint64_t count, struct stop *stop)
{
	*stop = (struct stop){0};
	engine_visit(sampler->engine, tid, true, copy_on_visit,
	             &(struct request){sampler, count, stop});
	return stop->stack.layout;
}

bool sampler_hand_over_stop(struct sampler *sampler, struct stop *stop)
{
	struct sample sample = {.pid = stop->stack.pid,
	                        .tid = stop->stack.tid,
	                        .cpu = -1,
	                        .time_ns = stop->time_ns,
	                        .count = stop->count,
	                        .system_call = SAMPLE_NO_SYSTEM_CALL};
	bool is_handed = sampler_hand_over(sampler, &stop->stack.copy, &sample);

	stack_capture_free(&stop->stack);
	return is_handed;
}
