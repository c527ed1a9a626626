/* The service "time" in a trace that attaches to no process. */
#include "analyses/timing/service.h"

#include "analyses/timing/kernel_rows.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kinds/time.h"

struct kernel_time_state {
	struct time_parts parts; /* first: see the header */
	const struct time_config *config;
};

static void *kernel_time_open(struct host *host, const void *config, struct error *err)
{
	struct kernel_time_state state = {{.host = host}, config};
	struct timing_options options = time_full_options(state.config);

	if (host_is_system(host) && options.inlined) {
		error_set(err, "--inlined needs a trace that attaches; give -p PID, not --system");
		return NULL;
	}
	if (options.why) {
		error_set(
		        err,
		        "--why is only for a program's own functions, and not with --system; here "
		        "use --slower, or 'sonde profile --system --wall' for the kernel's waits");
		return NULL;
	}
	state.parts.kernel = kernel_rows_create(host, &options);
	return mem_dup(&state, sizeof(state));
}

static bool kernel_time_attached(void *self, struct error *err)
{
	struct kernel_time_state *state = self;

	for (size_t i = 0; i < state->config->patterns.count; i++)
		if (!kernel_rows_add_pattern(state->parts.kernel, state->config->patterns.items[i],
		                             true, err))
			return false;
	return kernel_rows_arm(state->parts.kernel, err);
}

static bool kernel_time_armed(void *self, struct buffer *summary, struct error *err)
{
	struct time_parts *parts = self;
	struct timing_census census = {0};

	kernel_rows_count(parts->kernel, &census);
	if (!census.probed && !census.pending && census.refusal)
		return error_set(err, "cannot probe %s: %s; trace a caller instead", census.refused,
		                 census.refusal);
	kernel_rows_start(parts->kernel);
	time_summarise(&census, summary);
	return true;
}

static void kernel_time_tick(void *self)
{
	kernel_rows_tick(((struct time_parts *)self)->kernel);
}

static void kernel_time_detaching(void *self)
{
	kernel_rows_stop(((struct time_parts *)self)->kernel);
}

static void kernel_time_report(void *self, const json_t *params, struct report *report)
{
	struct time_parts *parts = self;
	json_int_t interval = json_integer_value(json_object_get(params, "interval"));

	kernel_rows_report(parts->kernel, NULL, report);
	kernel_rows_report_calls(parts->kernel, interval > 0 ? (uint64_t)interval : 0, report);
}

static void kernel_time_close(void *self)
{
	kernel_rows_destroy(((struct time_parts *)self)->kernel);
	free(self);
}

const struct service time_kernel_service = {
        .name = "time",
        .command = &time_command,
        .kind = &report_kind_time,
        .in_kernel = &time_kernel_service,
        .open = kernel_time_open,
        .attached = kernel_time_attached,
        .armed = kernel_time_armed,
        .tick = kernel_time_tick,
        .detaching = kernel_time_detaching,
        .report = kernel_time_report,
        .close = kernel_time_close,
};
