/* Samples the stacks of every traced thread: with perf_event_open on those threads where that is
 * allowed, and with ptrace stops elsewhere; or with BPF, for a trace that has only the kernel
 * engine. A trace may have several samplers.
 *
 * One thread makes these calls, and never from an engine callback. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "stacks/stacks.h"

struct engine;
struct error;
struct kernel;
struct report;
struct sampler;

enum {
	SAMPLER_HZ_MAX = 10000,
	SAMPLE_NO_SYSTEM_CALL = -1,
};

/* A handler only borrows a sample. To keep its layout, retain that. */
struct sample {
	pid_t pid, tid;
	int cpu;          /* -1 if unknown */
	uint64_t time_ns; /* CLOCK_MONOTONIC; the handler may run 50 ms later, or more */
	uint64_t count;   /* the periods that it stands for: 1 or more */
	bool waiting;     /* off the CPU */
	bool is_parked;   /* a goroutine that is on no thread; `tid` is then the process's */
	long system_call; /* the one that the thread waits in, or SAMPLE_NO_SYSTEM_CALL */
	char *on;         /* with `names_waits`: what it waits on (tracer/wait_target.h), or NULL */
	struct stack stack;        /* has at least one frame, except from the kernel engine */
	const struct stack *waker; /* with `finds_wakers`: what ended the wait, or NULL */
};

enum sampler_method {
	SAMPLER_AUTO,
	SAMPLER_PERF_EVENT,
	SAMPLER_PTRACE,
	SAMPLER_KERNEL
};

/* On the kernel engine, a stack's outermost frames say whose it is. */
enum sample_grouping {
	GROUP_BY_PROGRAM,
	GROUP_BY_PROCESS,
	GROUP_BY_CONTAINER, /* and inside that by program */
	GROUP_BY_NOTHING
};

struct sampler_options {
	uint64_t period_ns;     /* in a thread's CPU time or, with `wall`, by the clock */
	bool wall;              /* sample waiting threads too */
	bool follow;            /* set it if the engine follows child processes */
	bool needs_kernel_time; /* SAMPLER_AUTO must give stacks for time in the kernel */
	bool native;            /* stacks show the runtimes' own frames */
	bool names_waits;       /* fill in each sample's `on` */
	bool finds_wakers;      /* with `wall`, on the kernel engine */
	enum sampler_method method;
	enum sample_grouping grouping;

	/* Runs on the sampler's own thread while the target runs on. It may call the engine. */
	void (*handler)(void *context, const struct sample *sample);
	void *context;
};

/* Adds itself to the engine, and costs nothing until it is started. Stop it before the engine is
 * destroyed, and destroy it afterwards. sampler_destroy accepts NULL. */
struct sampler *sampler_create(struct engine *engine);
void sampler_destroy(struct sampler *sampler);

/* One for the processes that the kernel engine traces. Destroy it before that is closed. */
struct sampler *sampler_create_in_kernel(struct kernel *kernel);

/* Such a sampler hands over a wait at its end. This hands over what the long ones have lasted until
 * now, and does nothing for other samplers. Nor does the second, for which the daemon has names. */
void sampler_catch_up(struct sampler *sampler);
void sampler_name_threads(struct sampler *sampler, struct report *report);

/* Call it once the engine has its processes. It fails for a period that is too short, or a method
 * that was asked for and is not allowed. A sampler that was stopped may be started again. */
bool sampler_start(struct sampler *sampler, const struct sampler_options *options,
                   struct error *err);

/* Hands over the samples that still wait, and returns after the last handler. Harmless if it is
 * not running. */
void sampler_stop(struct sampler *sampler);

/* The state of the current run, or of the last one. `sampled`, `lost`, `in_kernel` and `unsampled`
 * add up to the periods of CPU time that the threads have used. With `wall`, they add up to the
 * periods that the threads have lived. */
struct sampler_status {
	enum sampler_method method;
	bool misses_kernel_time;  /* time in the kernel gives no samples, for want of privilege */
	bool was_throttled;       /* by kernel.perf_event_max_sample_rate */
	uint64_t sampled;         /* the periods that the samples stand for */
	uint64_t lost;            /* samples that the kernel had no room for */
	uint64_t in_kernel;       /* periods in the kernel that gave no stack */
	uint64_t unsampled;       /* all the other periods that gave none */
	uint64_t in_probes;       /* periods that went to sonde's probes, and are left out */
	uint64_t without_runtime; /* of those sampled, periods whose runtime's frames came too late
	                           */
	uint64_t missed_waits;    /* times that the kernel engine had no room for a thread */
	uint64_t cost_ns;         /* about what the target has lost to sampling, in all runs */
};

struct sampler_status sampler_status(struct sampler *sampler);

/* Whether so many periods without samples are more than the noise of sampling. */
static inline bool sampler_is_notable(uint64_t periods, uint64_t of_total)
{
	return periods >= 5 && 20 * periods >= of_total;
}
