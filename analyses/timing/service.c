#include "analyses/timing/service.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "analyses/timing/in_flight.h"
#include "analyses/timing/kernel_rows.h"
#include "analyses/timing/python.h"
#include "analyses/timing/salvage.h"
#include "analyses/timing/slow_calls.h"
#include "analyses/why/why.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "engine/loaded.h"
#include "report/kinds/time.h"
#include "report/text/page.h"
#include "tracer/proc/status.h"

#define WHY_SLOWER_NS NS_PER_MS
#define EXPLAINED_LEAST_NS (10 * NS_PER_US) /* where the user has not chosen the threshold */

struct time_state {
	struct time_parts parts; /* first: see the header */
	struct host *host;
	struct time_config config;
	atomic_bool has_children;
	size_t saved_rows;
};

static void on_life(void *context, struct tracee *tracee, enum life_event event, long detail)
{
	(void)tracee, (void)detail;
	if (event == LIFE_FORKED)
		((struct time_state *)context)->has_children = true;
}

struct timing_options time_full_options(const struct time_config *config)
{
	struct timing_options options = config->options;

	if (options.why && !options.slower_ns) {
		options.slower_ns = WHY_SLOWER_NS;
		options.skips_arguments = true;
	}
	return options;
}

static void *time_open(struct host *host, const void *config, struct error *err)
{
	struct time_state *state = mem_zalloc(sizeof(*state));
	struct time_parts *parts = &state->parts;

	state->host = host;
	state->config = *(const struct time_config *)config;
	state->config.options = time_full_options(config);
	const struct timing_options *options = &state->config.options;

	parts->timing = timing_create(host_engine(host), options, err);
	if (!parts->timing) {
		free(state);
		return NULL;
	}
	timing_set_shared(parts->timing, host_is_shared(host));
	parts->why = why_create(
	        host_engine(host),
	        &(struct why_options){.threshold_ns = options->why ? options->slower_ns : 0,
	                              .first_function = timing_lane(parts->timing),
	                              .native = options->native});
	parts->slow = slow_calls_create(host_engine(host), parts->timing, parts->why);
	parts->host = host;
	parts->kernel = kernel_rows_create(host, options);
	parts->flight = in_flight_create(host_engine(host), parts->timing);
	engine_add_analysis(host_engine(host),
	                    &(struct analysis){.context = state, .life = on_life});
	return state;
}

static bool start_explaining(const struct time_parts *parts, struct error *err)
{
	uint32_t log = timing_start_log(parts->timing);

	if (!log)
		return error_set(err, "cannot explain slow calls: the memory that sonde shares "
		                      "with the target is full");
	return why_start(parts->why, log, err);
}

void time_explain(const struct time_parts *parts, uint32_t id, uint64_t threshold_ns)
{
	struct error err;

	if (time_is_kernel_row(id))
		return;
	if (threshold_ns && !why_is_started(parts->why))
		start_explaining(parts, &err); /* the calls are still of use without their causes */
	why_set_threshold(parts->why, id,
	                  threshold_ns ? MAX_OF(threshold_ns, EXPLAINED_LEAST_NS) : 0);
}

static bool add_patterns(struct time_state *state, struct error *err)
{
	for (size_t i = 0; i < state->config.patterns.count; i++)
		if (!time_add_pattern(&state->parts, state->config.patterns.items[i], err))
			return false;
	return true;
}

/* sonde itself is one if the target is the shell that it was started from. */
static bool has_children(const struct time_state *state)
{
	struct loaded loaded = loaded_read(host_engine(state->host));
	pid_vec descendants = {0};

	if (loaded.processes.count)
		status_descendants(loaded.processes.items[0].pid, &descendants);
	vec_remove_value(&descendants, getpid());
	vec_remove_value(&descendants, getppid());
	bool found = descendants.count;

	vec_free(&descendants);
	loaded_free(&loaded);
	return found;
}

static bool time_attached(void *self, struct error *err)
{
	struct time_state *state = self;

	timing_start(state->parts.timing);
	if (state->config.options.why && !start_explaining(&state->parts, err))
		return false;
	if (!add_patterns(state, err) || !kernel_rows_arm(state->parts.kernel, err))
		return false;
	if (host_launched(state->host))
		kernel_rows_start(state->parts.kernel);
	if (host_launched(state->host) || timing_check(state->parts.timing, err))
		return true;
	if (!host_follows(state->host)) {
		if (has_children(state))
			error_append(err, "; if it is in a child process, add -f");
		return false;
	}
	/* A child may yet run a program that has the function. */
	host_say(state->host, "%s", err->message);
	return add_patterns(state, err);
}

void time_summarise(const struct timing_census *census, struct buffer *summary)
{
	buffer_printf(summary, "%s", counted(census->probed, "function").text);
	if (census->trapped)
		buffer_printf(summary, " (%s with traps)", text_count(census->trapped).text);
	if (census->pending)
		buffer_printf(summary, " so far");
}

static bool time_armed(void *self, struct buffer *summary, struct error *err)
{
	struct time_state *state = self;
	struct timing_census census = timing_census(state->parts.timing);
	bool launched = host_launched(state->host);

	kernel_rows_count(state->parts.kernel, &census);
	if (!launched && !host_follows(state->host) && !census.probed && census.refusal)
		return error_set(err, "cannot probe %s: %s; trace a caller instead", census.refused,
		                 census.refusal);
	if (!launched) {
		timing_start(state->parts.timing);
		in_flight_armed(state->parts.flight);
		kernel_rows_start(state->parts.kernel);
	} else {
		timing_overhead_begin(state->parts.timing);
	}
	time_summarise(&census, summary);
	return true;
}

static void time_collect(void *self, const struct engine_block *block)
{
	timing_visit_block(((struct time_parts *)self)->timing, block);
}

static void time_tick(void *self)
{
	struct time_state *state = self;
	struct error err;

	slow_calls_tick(state->parts.slow);
	why_tick(state->parts.why);
	if (!host_tracing(state->host))
		return;
	if (timing_has_rows_beyond(state->parts.timing, state->saved_rows))
		host_save_soon(state->host);
	in_flight_tick(state->parts.flight);
	kernel_rows_tick(state->parts.kernel);
	python_timing_tick(state->parts.timing);
	timing_close_retired_files(state->parts.timing);
	timing_set_shared(state->parts.timing, host_is_shared(state->host));
	enum timing_adjustment change = timing_tick(state->parts.timing);

	if (change == TIMING_UNCHANGED)
		return;
	host_save_soon(state->host);
	if (!engine_arm(host_engine(state->host), &err))
		host_warn(state->host, "cannot %s the costliest probes: %s",
		          change == TIMING_PAUSED_SOME ? "pause" : "resume", err.message);
	else if (change == TIMING_PAUSED_SOME)
		host_say(state->host,
		         "paused the costliest probes, to keep the overhead below %g%%",
		         state->config.options.max_overhead_percent);
}

static void time_detaching(void *self)
{
	kernel_rows_stop(((struct time_parts *)self)->kernel);
	timing_overhead_end(((struct time_parts *)self)->timing);
	in_flight_detaching(((struct time_parts *)self)->flight);
	why_stop(((struct time_parts *)self)->why);
}

static void time_detached(void *self)
{
	timing_stop(((struct time_parts *)self)->timing);
	why_finish(((struct time_parts *)self)->why);
}

/* The usual reason for an empty report: the work is done under a script, or in workers. */
static void suggest_following(const struct time_state *state, struct report *report)
{
	bool called = false;

	vec_foreach (function, &report_time(report)->functions)
		called |= function->calls > 0;
	vec_foreach (warning, &report->warnings)
		if (strstr(*warning, "traces children too"))
			return;
	if (state->has_children && !host_follows(state->host) &&
	    (!called || report->unmatched.count))
		report_add_string(&report->warnings, "the target started other processes, which "
		                                     "ran unprobed; -f traces them too");
}

static void time_report(void *self, const json_t *params, struct report *report)
{
	struct time_parts *parts = self;
	json_int_t interval = json_integer_value(json_object_get(params, "interval"));

	timing_report(parts->timing, NULL, report);
	if (interval > 0)
		slow_calls_report_interval(parts->slow, (uint64_t)interval, report);
	else
		slow_calls_report(parts->slow, report);
	in_flight_report(parts->flight, false, report);
	kernel_rows_report(parts->kernel, NULL, report);
	kernel_rows_report_calls(parts->kernel, interval > 0 ? (uint64_t)interval : 0, report);
	suggest_following(self, report);
}

static void time_save(void *self, struct report *report, struct buffer *notes)
{
	struct time_state *state = self;
	struct timing_notes saved = timing_save(state->parts.timing, report);

	state->saved_rows = saved.rows;
	slow_calls_report(state->parts.slow, report);
	kernel_rows_report(state->parts.kernel, &(struct timing_query){.brief = true}, report);
	buffer_add(notes, &saved, sizeof(saved));
}

static void time_close(void *self)
{
	struct time_parts *parts = self;

	kernel_rows_destroy(parts->kernel);
	in_flight_destroy(parts->flight);
	slow_calls_destroy(parts->slow);
	why_destroy(parts->why);
	timing_destroy(parts->timing);
	free(self);
}

static bool names_only_kernel(const void *config)
{
	const word_vec *patterns = &((const struct time_config *)config)->patterns;

	vec_foreach (pattern, patterns)
		if (!kernel_rows_is_pattern(*pattern))
			return false;
	return patterns->count;
}

const struct service time_service = {
        .name = "time",
        .command = &time_command,
        .kind = &report_kind_time,
        .in_kernel = &time_kernel_service,
        .wants_kernel = names_only_kernel,
        .overrules_config = kernel_rows_has_namesake,
        .open = time_open,
        .attached = time_attached,
        .armed = time_armed,
        .collect = time_collect,
        .tick = time_tick,
        .detaching = time_detaching,
        .detached = time_detached,
        .report = time_report,
        .save = time_save,
        .salvage = timing_salvage,
        .close = time_close,
};
