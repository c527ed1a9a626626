/* One run of a sampler on the kernel engine. system.c drives its BPF, and system_samples.c turns
 * what that sends into samples. */
#pragma once
#include <sys/utsname.h>

#include "base/map.h"
#include "kernel/stacks/unwinder.h"
#include "sampler/sampler.h"

struct system_sampler;

struct system_sampler *system_sampler_start(struct kernel *kernel,
                                            const struct sampler_options *options,
                                            struct error *err);
void system_sampler_catch_up(struct system_sampler *sampler);
void system_sampler_stop(struct system_sampler *sampler); /* harmless if it has stopped */
void system_sampler_free(struct system_sampler *sampler); /* accepts NULL */
struct sampler_status system_sampler_status(struct system_sampler *sampler);
void system_sampler_name_threads(struct system_sampler *sampler, struct report *report);

/* The unwinder's lock guards it. */
struct system_samples {
	struct sampler_options options;
	struct utsname own;
	uint64_t own_pid_namespace, clock_offset_ns;
	uint64_t scheduler_start, scheduler_end; /* of its code */
	struct map wakers;                       /* by the task that they woke */
	struct map absent,
	        absent_before; /* the stacks of threads at this look and the last, by tid */
	_Atomic uint64_t sampled, without_runtime;
};

void system_samples_init(struct system_samples *samples, const struct sampler_options *options);
void system_samples_free(struct system_samples *samples);
void system_samples_take(void *context, struct unwinder *unwinder, struct sent_stack *sent);
void system_samples_end_look(struct system_samples *samples); /* at the absent threads */
