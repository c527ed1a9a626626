#include "analyses/profile/service.h"

#include <inttypes.h>
#include <jansson.h>

#include "analyses/profile/counts.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kinds/profile.h"
#include "report/kinds/profile_shares.h"

enum {
	DEFAULT_HZ = 99, /* out of step with the timers that programs set */
};

struct profile {
	struct host *host;
	struct profile_config config;
	struct sampler *sampler;
	struct sample_counts *counts;
	uint64_t shown_in_kernel, shown_unsampled; /* in the last report that was asked for */
};

static void *profile_open(struct host *host, const void *config, struct error *err)
{
	struct profile *profile = mem_zalloc(sizeof(*profile));

	(void)err;
	profile->host = host;
	profile->config = *(const struct profile_config *)config;
	if (!profile->config.hz)
		profile->config.hz = DEFAULT_HZ;
	profile->sampler = sampler_create(host_engine(host));
	profile->counts = sample_counts_create();
	return profile;
}

/* A launched command is sampled from before its exec, so that none of its time is missed. */
static bool profile_attached(void *self, struct error *err)
{
	struct profile *profile = self;

	return sampler_start(profile->sampler,
	                     &(struct sampler_options){.period_ns = NS_PER_S / profile->config.hz,
	                                               .wall = profile->config.wall,
	                                               .follow = host_follows(profile->host),
	                                               .method = profile->config.method,
	                                               .handler = sample_counts_add,
	                                               .context = profile->counts},
	                     err);
}

static bool profile_armed(void *self, struct buffer *summary, struct error *err)
{
	(void)err;
	buffer_printf(summary, "stacks at %" PRIu64 " Hz", ((struct profile *)self)->config.hz);
	return true;
}

static void profile_tick(void *self)
{
	sample_counts_trim(((struct profile *)self)->counts);
}

static void profile_stop(void *self)
{
	sampler_stop(((struct profile *)self)->sampler);
}

static void add_row(struct report *report, const char *name, uint64_t count)
{
	if (!count)
		return;
	vec_push(&report_profile(report)->samples, (struct report_sample){.count = count});
	report_stack_push(&vec_last(&report_profile(report)->samples)->stack, name, NULL);
}

static bool is_notable(uint64_t count, const struct report *report)
{
	return sampler_is_notable(count, shares_sample_count(report));
}

static const char *why_unsampled(const struct sampler_status *status, bool wall)
{
	if (status->was_throttled)
		return "the kernel allows fewer samples a second; lower --hz, or raise "
		       "kernel.perf_event_max_sample_rate";
	if (wall)
		return "its threads ended, or could not stop, before their stacks were taken";
	if (status->method == SAMPLER_PTRACE)
		return "sonde got no CPU while the threads ran; --sampler perf needs none";
	return "its threads ran too briefly on each CPU, or sonde got no CPU; try a higher --hz";
}

/* Time that has no stack gets rows of its own, so that the percentages are of the whole time. */
static void report_gaps(const struct sampler_status *status, struct report *report)
{
	report_add_loss(report, "samples that came faster than they could be unwound",
	                status->lost);
	add_row(report, "[kernel]", status->in_kernel);
	add_row(report, "[unsampled]", status->unsampled);
	if (is_notable(status->unsampled, report))
		report_add_string(&report->notes, "[unsampled] is time that has no samples: %s.",
		                  why_unsampled(status, report_profile(report)->wall));
	if (status->misses_kernel_time && report_profile(report)->wall)
		report_add_string(
		        &report->notes,
		        "Time in the kernel is charged to the code that runs next, for "
		        "want of privilege; --sampler ptrace charges it to the system calls.");
	else if (is_notable(status->in_kernel, report) && status->misses_kernel_time)
		report_add_string(&report->notes,
		                  "[kernel] is time in the kernel, which has no stacks for want of "
		                  "privilege; --sampler ptrace charges it to the system calls.");
	else if (is_notable(status->in_kernel, report))
		report_add_string(&report->notes,
		                  "[kernel] is the time that the kernel took to start and end "
		                  "programs.");
}

/* The samples run a little ahead of the CPU time or behind it, so a gap can shrink. But successive
 * reports are subtracted and exported as counters, so no row may fall below what it has shown. */
static void keep_gaps_from_falling(const struct profile *profile, struct sampler_status *status)
{
	uint64_t missing = status->in_kernel + status->unsampled;
	uint64_t in_kernel =
	        MIN_OF(status->in_kernel, count_subtract(missing, profile->shown_unsampled));

	status->in_kernel = MAX_OF(in_kernel, profile->shown_in_kernel);
	status->unsampled =
	        MAX_OF(count_subtract(missing, status->in_kernel), profile->shown_unsampled);
}

static void profile_report(void *self, const json_t *params, struct report *report)
{
	struct profile *profile = self;
	struct sampler_status status = sampler_status(profile->sampler);
	bool brief = json_is_true(json_object_get(params, "brief"));
	bool sources = json_is_true(json_object_get(params, "sources"));

	keep_gaps_from_falling(profile, &status);
	if (!brief) { /* a checkpoint is shown to nobody */
		profile->shown_in_kernel = status.in_kernel;
		profile->shown_unsampled = status.unsampled;
	}
	report_profile(report)->hz = profile->config.hz;
	report_profile(report)->wall = profile->config.wall;
	if (status.method != SAMPLER_AUTO)
		report_profile(report)->sampler =
		        mem_strdup(status.method == SAMPLER_PTRACE ? "ptrace" : "perf_event");
	sample_counts_report(profile->counts,
	                     brief     ? PROFILE_NAMES
	                     : sources ? PROFILE_SOURCES
	                               : PROFILE_LINES,
	                     report);
	report_gaps(&status, report);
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
        .command = &profile_command,
        .kind = &report_kind_profile,
        .open = profile_open,
        .attached = profile_attached,
        .armed = profile_armed,
        .tick = profile_tick,
        .detaching = profile_stop,
        .detached = profile_stop,
        .report = profile_report,
        .close = profile_close,
};
