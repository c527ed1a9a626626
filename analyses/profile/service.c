#include "analyses/profile/service.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "analyses/profile/counts.h"
#include "analyses/profile/sample_log.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "engine/engine.h"
#include "report/kinds/profile.h"
#include "report/kinds/profile_shares.h"
#include "stacks/runtimes.h"

enum {
	DEFAULT_HZ = 99,       /* out of step with the timers that programs set */
	REST_PER_LOGGING = 40, /* the log takes at most this part of a processor */
};

struct profile {
	struct host *host;
	struct profile_config config;
	struct sampler *sampler;
	bool is_in_kernel; /* then there is no arena, and no log */
	struct sample_counts *counts;
	uint64_t shown_in_kernel, shown_unsampled; /* in the last report that was asked for */

	struct sample_log log, saved_log; /* now, and at the last checkpoint */
	int fresh_fd;                     /* an eventfd: there are samples for the log */
	uint64_t logging_ns, rested_ns;   /* what the last addition cost; when the next may be */
};

static struct sample_gaps gaps_of(const struct sampler_status *status)
{
	return (struct sample_gaps){status->lost, status->in_kernel, status->unsampled};
}

/* The rest goes by the cheaper of the last two additions, since one may have read symbols. */
static void log_samples(struct profile *profile)
{
	if (profile->is_in_kernel || clock_now_ns() < profile->rested_ns)
		return;
	uint64_t began_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
	struct sampler_status status = sampler_status(profile->sampler);
	struct report report = {.kind = &report_kind_profile};

	sample_counts_take_fresh(profile->counts, &report);
	sample_log_add(&profile->log, engine_arena(host_engine(profile->host)), &report,
	               gaps_of(&status));
	report_free(&report);
	if (!profile->log.offset || sample_log_is_filling(&profile->log, &profile->saved_log))
		host_save_soon(profile->host);

	uint64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;

	profile->rested_ns =
	        clock_now_ns() + REST_PER_LOGGING * MIN_OF(cost_ns, profile->logging_ns);
	profile->logging_ns = cost_ns;
}

static void on_fresh_samples(void *self)
{
	eventfd_read(((struct profile *)self)->fresh_fd, &(eventfd_t){0});
	log_samples(self);
}

static void on_sample(void *self, const struct sample *sample)
{
	struct profile *profile = self;

	if (sample_counts_add(profile->counts, sample))
		eventfd_write(profile->fresh_fd, 1);
}

static void warn_of_runtime(void *host, const char *sentence)
{
	host_warn(host, "%s", sentence);
}

static struct sampler *create_sampler(struct host *host, const struct profile_config *config,
                                      struct error *err)
{
	if (host_engine(host) && config->grouping != GROUP_BY_PROGRAM) {
		error_set(err, "--by groups a profile of the whole system; add --system");
		return NULL;
	}
	if (host_engine(host))
		return sampler_create(host_engine(host));
	if (config->method != SAMPLER_AUTO) {
		error_set(err, "the whole system is sampled in the kernel; leave out --sampler");
		return NULL;
	}
	struct kernel *kernel = host_kernel(host, err);

	if (kernel)
		runtimes_set_listener(warn_of_runtime, host);
	return kernel ? sampler_create_in_kernel(kernel) : NULL;
}

static void *profile_open(struct host *host, const void *config, struct error *err)
{
	struct sampler *sampler = create_sampler(host, config, err);

	if (!sampler)
		return NULL;
	struct profile *profile = mem_zalloc(sizeof(*profile));

	profile->host = host;
	profile->config = *(const struct profile_config *)config;
	if (!profile->config.hz)
		profile->config.hz = DEFAULT_HZ;
	profile->sampler = sampler;
	profile->counts = sample_counts_create();
	profile->is_in_kernel = !host_engine(host);
	if (!profile->is_in_kernel)
		profile->log = sample_log_open(host);
	profile->fresh_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); /* without it, ticks will do */
	host_watch(host, profile->fresh_fd, on_fresh_samples, profile);
	return profile;
}

/* A launched command is sampled from before its exec, so that none of its time is missed. */
static bool profile_attached(void *self, struct error *err)
{
	struct profile *profile = self;

	return sampler_start(profile->sampler,
	                     &(struct sampler_options){.period_ns = NS_PER_S / profile->config.hz,
	                                               .wall = profile->config.wall,
	                                               .native = profile->config.native,
	                                               .follow = host_follows(profile->host),
	                                               .method = profile->config.method,
	                                               .grouping = profile->config.grouping,
	                                               .finds_wakers = true,
	                                               .handler = on_sample,
	                                               .context = profile},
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
	log_samples(self);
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

static void add_gaps(struct report *report, struct sample_gaps gaps)
{
	report_add_loss(report, "samples that came faster than they could be unwound", gaps.lost);
	add_row(report, "[kernel]", gaps.in_kernel);
	add_row(report, "[unsampled]", gaps.unsampled);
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
	add_gaps(report, gaps_of(status));
	report_add_loss(report, "switches of threads that the table of waits had no room for",
	                status->missed_waits);
	if (status->without_runtime * 100 > status->sampled)
		report_add_string(
		        &report->notes,
		        "%s of the stacks have CPython's frames in place of Python's: they "
		        "were the first of their threads.",
		        text_percent(100.0 * (double)status->without_runtime /
		                     (double)status->sampled)
		                .text);
	if (is_notable(status->in_probes, report))
		report_add_string(&report->notes,
		                  "The time that went to sonde's own probes is left out.");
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

static void describe(const struct profile *profile, const struct sampler_status *status,
                     struct report *report)
{
	static const char *const methods[] = {[SAMPLER_PERF_EVENT] = "perf_event",
	                                      [SAMPLER_PTRACE] = "ptrace",
	                                      [SAMPLER_KERNEL] = "bpf"};
	static const char *const groupings[] = {[GROUP_BY_PROGRAM] = "program",
	                                        [GROUP_BY_PROCESS] = "process",
	                                        [GROUP_BY_CONTAINER] = "container"};

	report_profile(report)->hz = profile->config.hz;
	report_profile(report)->wall = profile->config.wall;
	if (status->method != SAMPLER_AUTO)
		report_profile(report)->sampler = mem_strdup(methods[status->method]);
	if (profile->is_in_kernel)
		report_profile(report)->grouped_by =
		        mem_strdup(groupings[profile->config.grouping]);
}

static void profile_report(void *self, const json_t *params, struct report *report)
{
	struct profile *profile = self;

	sampler_catch_up(profile->sampler);
	struct sampler_status status = sampler_status(profile->sampler);
	bool brief = json_is_true(json_object_get(params, "brief"));
	bool sources = json_is_true(json_object_get(params, "sources"));

	keep_gaps_from_falling(profile, &status);
	profile->shown_in_kernel = status.in_kernel;
	profile->shown_unsampled = status.unsampled;
	describe(profile, &status, report);
	sample_counts_report(profile->counts,
	                     brief     ? PROFILE_NAMES
	                     : sources ? PROFILE_SOURCES
	                               : PROFILE_LINES,
	                     report);
	report_gaps(&status, report);
	sampler_name_threads(profile->sampler, report);
}

/* A checkpoint has just the samples that are in the log, and the guardian adds the gaps. */
static void profile_save(void *self, struct report *report, struct buffer *notes)
{
	struct profile *profile = self;
	struct sampler_status status = sampler_status(profile->sampler);

	describe(profile, &status, report);
	sample_counts_report(profile->counts, PROFILE_TAKEN, report);
	profile->saved_log = profile->log;
	profile->saved_log.time_ns = clock_now_ns();
	buffer_add(notes, &profile->saved_log, sizeof(profile->saved_log));
}

/* It is never exact, since the newest samples had not been unwound yet. */
static bool profile_salvage(const struct salvage *from, struct report *report)
{
	struct sample_log saved;

	if (from->notes->size != sizeof(saved))
		return false;
	memcpy(&saved, from->notes->data, sizeof(saved));

	struct sample_log end = sample_log_replay(&saved, from->arena, report);

	add_gaps(report, end.gaps);
	report->run.duration_ns += MIN_OF(count_subtract(end.time_ns, saved.time_ns), from->age_ns);
	return false;
}

static void profile_close(void *self)
{
	struct profile *profile = self;

	host_unwatch(profile->host, profile->fresh_fd);
	close(profile->fresh_fd);
	sampler_destroy(profile->sampler);
	if (profile->is_in_kernel)
		runtimes_set_listener(NULL, NULL);
	sample_counts_destroy(profile->counts);
	free(profile);
}

const struct service profile_service = {
        .name = "profile",
        .command = &profile_command,
        .kind = &report_kind_profile,
        .in_kernel = &profile_service,
        .open = profile_open,
        .attached = profile_attached,
        .armed = profile_armed,
        .tick = profile_tick,
        .ticks_seldom = true,
        .detaching = profile_stop,
        .detached = profile_stop,
        .report = profile_report,
        .save = profile_save,
        .salvage = profile_salvage,
        .close = profile_close,
};
