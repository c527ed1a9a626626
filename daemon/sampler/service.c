#include "daemon/sampler/service.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "daemon/sampler/counts.h"

enum {
	DEFAULT_HZ = 99,  /* out of step with the timers that programs set */
	MISSED_LEAST = 5, /* samples, and percent: less is the noise of sampling */
};

struct profile {
	struct profile_config config;
	struct sampler *sampler;
	struct sample_counts *counts;
};

static void *profile_open(struct host *host, const void *config, struct error *err)
{
	struct profile *profile = mem_zalloc(sizeof(*profile));

	(void)err;
	if (config)
		profile->config = *(const struct profile_config *)config;
	if (!profile->config.hz)
		profile->config.hz = DEFAULT_HZ;
	profile->sampler = sampler_create(host_engine(host));
	profile->counts = sample_counts_create();
	return profile;
}

static bool profile_armed(void *self, struct buffer *summary, struct error *err)
{
	struct profile *profile = self;

	buffer_printf(summary, "stacks at %" PRIu64 " Hz", profile->config.hz);
	return sampler_start(profile->sampler,
	                     &(struct sampler_options){.period_ns = NS_PER_S / profile->config.hz,
	                                               .wall = profile->config.wall,
	                                               .follow = profile->config.follow,
	                                               .method = profile->config.method,
	                                               .handler = sample_counts_add,
	                                               .context = profile->counts},
	                     err);
}

static void profile_stop(void *self)
{
	sampler_stop(((struct profile *)self)->sampler);
}

static void note_missed(uint64_t missed, struct report *report)
{
	uint64_t total = missed;

	vec_foreach (sample, &report->samples)
		total += sample->count;
	if (missed >= MISSED_LEAST && 100 * missed >= MISSED_LEAST * total)
		report_add_string(
		        &report->notes,
		        "%s of the CPU time has no samples, because its threads had ended or "
		        "gone to sleep by the next tick; --sampler perf misses none.",
		        text_percent(100.0 * (double)missed / (double)total).text);
}

static void profile_report(void *self, const json_t *params, struct report *report)
{
	struct profile *profile = self;
	struct sampler_status status = sampler_status(profile->sampler);

	(void)params;
	report->hz = profile->config.hz;
	report->wall = profile->config.wall;
	if (status.method != SAMPLER_AUTO)
		report->sampler =
		        mem_strdup(status.method == SAMPLER_PTRACE ? "ptrace" : "perf_event");
	sample_counts_report(profile->counts, report);
	report_add_loss(report, "samples that came faster than they could be unwound", status.lost);
	note_missed(status.missed, report);
	if (status.misses_kernel_time)
		report_add_string(
		        &report->notes,
		        "Time in the kernel is left out, for want of privilege; --sampler "
		        "ptrace charges it to the system calls.");
}

static void profile_close(void *self)
{
	struct profile *profile = self;

	sampler_destroy(profile->sampler);
	sample_counts_destroy(profile->counts);
	free(profile);
}

const struct service profile_service = {
        .name = "profile",
        .kind = REPORT_PROFILE,
        .open = profile_open,
        .armed = profile_armed,
        .detaching = profile_stop,
        .detached = profile_stop,
        .report = profile_report,
        .close = profile_close,
};
