/* Samples parked goroutines by the wall clock. They have no thread, so nothing else would. */
#include "sampler/private.h"

#include <stdlib.h>

#include "base/clock.h"
#include "stacks/runtimes/go/goroutines.h"
#include "tracer/proc/layout.h"

enum {
	LOOKED_AT_MAX = 32 /* in one tick; each of them stands for its share of the rest */
};

static void sample_one(struct sampler *sampler, const struct go_process *process, uint64_t record,
                       uint64_t count)
{
	struct goroutine goroutine = goroutine_read(process, record);
	struct stack_copy copy;

	if (goroutine.state != GOROUTINE_PARKED ||
	    !goroutine_copy_stack(process, &goroutine, &copy))
		return;
	struct sample sample = {.pid = process->pid,
	                        .tid = process->pid,
	                        .cpu = -1,
	                        .time_ns = clock_now_ns(),
	                        .count = count,
	                        .waiting = true,
	                        .is_parked = true,
	                        .system_call = SAMPLE_NO_SYSTEM_CALL,
	                        .stack = stack_unwind(&copy, UNWIND_DEPTH_MAX)};

	if (!goroutine_is_internal(&sample.stack))
		sampler->options.handler(sampler->options.context, &sample);
	stack_free(&sample.stack);
	stack_copy_free(&copy);
}

void goroutines_tick(struct sampler *sampler, pid_t pid, uint64_t periods)
{
	struct layout *layout = sampler_layout_of(sampler, pid);
	struct go_process process;

	if (go_process_find(pid, layout, &process)) {
		size_t stride = go_process_count(&process) / LOOKED_AT_MAX + 1, count;
		uint64_t *records =
		        go_process_records(&process, sampler->wall_ticks % stride, stride, &count);

		for (size_t i = 0; i < count; i++)
			sample_one(sampler, &process, records[i], periods * stride);
		free(records);
	}
	layout_release(layout);
}
