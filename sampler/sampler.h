/* Samples the stacks of every traced thread: with perf_event_open on those threads where that is
 * allowed, and with ptrace stops elsewhere. An engine may have several samplers.
 *
 * One thread makes these calls, and never from an engine callback. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "stacks/unwind.h"

struct engine;
struct error;
struct sampler;

enum {
	SAMPLER_HZ_MAX = 10000,
	SAMPLE_NO_SYSTEM_CALL = -1,
};

/* All of it is borrowed, for the length of the handler. */
struct sample {
	pid_t pid, tid;
	int cpu;          /* -1 if unknown */
	uint64_t time_ns; /* CLOCK_MONOTONIC; it may be handed over 50 ms later, or more */
	uint64_t count;   /* the periods that it stands for: 1 or more */
	bool waiting;     /* off the CPU */
	long system_call; /* that it waits in, or SAMPLE_NO_SYSTEM_CALL */

	struct layout *layout;             /* retain it to keep it */
	const struct unwind_frame *frames; /* innermost first; at least one */
	size_t depth;
	bool is_cut_short; /* its outer frames are missing */

	const uint64_t *kernel; /* the kernel's frames, innermost first, if it was running there */
	size_t kernel_depth;
};

enum sampler_method {
	SAMPLER_AUTO,
	SAMPLER_PERF_EVENT,
	SAMPLER_PTRACE
};

struct sampler_options {
	uint64_t period_ns;     /* of a thread's CPU time or, with `wall`, of the clock */
	bool wall;              /* sample waiting threads too */
	bool follow;            /* as the engine does */
	bool needs_kernel_time; /* SAMPLER_AUTO is to take a method that has stacks for that */
	enum sampler_method method;

	/* Runs on the sampler's own thread while the target runs on. It may call the engine. */
	void (*handler)(void *context, const struct sample *sample);
	void *context;
};

/* Adds itself to the engine, and costs nothing until it is started. Stop it before the engine is
 * destroyed, and destroy it afterwards. sampler_destroy accepts NULL. */
struct sampler *sampler_create(struct engine *engine);
void sampler_destroy(struct sampler *sampler);

/* Call it once the engine has its processes. It fails for a period that is too short, or a method
 * that was asked for and is not allowed. A sampler that was stopped may be started again. */
bool sampler_start(struct sampler *sampler, const struct sampler_options *options,
                   struct error *err);

/* Hands over the samples that still wait, and returns after the last handler. Harmless if it is
 * not running. */
void sampler_stop(struct sampler *sampler);

/* Of the current or the last run. `sampled`, `lost`, `in_kernel` and
 * `unsampled` add up to the periods of CPU time that the threads have used or, with `wall`, to the
 * periods that they have lived. */
struct sampler_status {
	enum sampler_method method;
	bool misses_kernel_time; /* time in the kernel gives no samples, for want of privilege */
	bool was_throttled;      /* by kernel.perf_event_max_sample_rate */
	uint64_t sampled;        /* the periods that the samples stand for */
	uint64_t lost;           /* samples that the kernel had no room for */
	uint64_t in_kernel;      /* periods in the kernel that gave no stack */
	uint64_t unsampled;      /* all the other periods that gave none */
	uint64_t cost_ns;        /* about what the target has lost to sampling, in all runs */
};

struct sampler_status sampler_status(struct sampler *sampler);

/* Whether so many periods without samples are more than the noise of sampling. */
static inline bool sampler_is_notable(uint64_t periods, uint64_t of_total)
{
	return periods >= 5 && 20 * periods >= of_total;
}
