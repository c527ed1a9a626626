#include "ui/client/trace_run.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/macros.h"
#include "base/mem.h"
#include "daemon/channel.h"
#include "daemon/service.h"
#include "report/report_merge.h"
#include "ui/client/say.h"
#include "ui/client/series.h"

struct run {
	const struct trace_plan *plan;
	const struct options *options;
	struct trace *trace;
	struct output *output; /* NULL for a background trace with no file */
	struct series *series; /* in its place, for one with a folder */
	enum format format;
	struct report earlier; /* the totals at the last interval, for text and for a series */
	VEC(char *) said;
};

static void warn_once(struct run *run, const char *text)
{
	vec_foreach (said, &run->said)
		if (strcmp(*said, text) == 0)
			return;
	vec_push(&run->said, mem_strdup(text));
	say("%s", text);
}

static void on_event(void *context, const char *event, const json_t *fields,
                     const struct buffer *payload)
{
	struct run *run = context;

	if (run->plan->on_event)
		run->plan->on_event(run->plan->context, event, fields, payload);
	else if (strcmp(event, "warning") == 0)
		warn_once(run, message_text(fields, "text"));
}

static bool fetch_report(struct run *run, struct report *report, struct error *err)
{
	json_t *params = json_pack("{sb}", "sources", run->format == FORMAT_HTML);

	if (run->series)
		json_object_set_new(params, "interval",
		                    json_integer((json_int_t)series_written(run->series) + 1));
	return trace_report(run->trace, params, report, err);
}

/* If a write fails, the next interval has its figures too. */
static bool write_interval(struct run *run, struct error *err)
{
	struct report report, totals = {0};

	if (!fetch_report(run, &report, err))
		return false;
	if (run->series || run->format == FORMAT_TEXT) {
		report_copy(&totals, &report);
		report_subtract(&report, &run->earlier);
	}
	bool ok = run->series ? series_write(run->series, &report, err)
	                      : output_report(run->output, &report, err);

	report_free(ok ? &run->earlier : &totals);
	if (ok)
		run->earlier = totals;
	report_free(&report);
	return ok;
}

/* A background trace has no terminal, so a failed write becomes a warning in the report, and the
 * trace goes on. Returns false in the foreground. */
static bool bear_failure(struct run *run, const struct error *err)
{
	return run->plan->background &&
	       trace_order(run->trace, "warn", json_pack("{so}", "text", json_text(err->message)),
	                   NULL);
}

static bool watch(struct run *run, struct error *err)
{
	uint64_t interval_ns = run->output || run->series ? run->options->interval_ns : 0;
	uint64_t due_ns = count_add(clock_now_ns(), interval_ns);

	while (!trace_is_over(run->trace)) {
		uint64_t now_ns = clock_now_ns();

		if (!interval_ns) {
			trace_wait(run->trace, -1);
		} else if (now_ns < due_ns) {
			trace_wait(run->trace,
			           (int)MIN_OF((due_ns - now_ns) / NS_PER_MS + 1, INT_MAX));
		} else if (write_interval(run, err) || bear_failure(run, err)) {
			due_ns += ((clock_now_ns() - due_ns) / interval_ns + 1) * interval_ns;
		} else {
			return false;
		}
	}
	return true;
}

/* Prints the report on standard error, so that a full disk does not lose figures that may have
 * taken hours. */
static void rescue(struct report *report, enum format format)
{
	struct buffer text = {0};

	say("the report follows here instead");
	format_render(format == FORMAT_JSON ? FORMAT_JSON : FORMAT_TEXT, report, 0, &text);
	file_write_all(STDERR_FILENO, text.data, text.size);
	buffer_free(&text);
}

static int write_last(struct run *run)
{
	const struct options *options = run->options;
	struct report report;
	struct error err;
	int status = EXIT_SUCCESS;

	if (!trace_detach(run->trace, &err))
		return say_failure(&err);
	if (run->series && !write_interval(run, &err))
		bear_failure(run, &err);
	if (!run->output)
		return status;
	if (!fetch_report(run, &report, &err))
		return say_failure(&err);
	if (!output_report(run->output, &report, &err)) {
		status = say_output_failure(&err);
		if (options->output && !bear_failure(run, &err))
			rescue(&report, options->format);
	} else if (options->output || options->format != FORMAT_TEXT) {
		/* The report goes to a file or a program, so its warnings are shown here as
		 * well. */
		vec_foreach (warning, &report.warnings)
			warn_once(run, *warning);
	}
	report_free(&report);
	return status;
}

static int run_trace(struct run *run, void (*started)(void *context), void *context)
{
	struct trace_plan plan = *run->plan;
	struct error err;

	plan.on_event = on_event;
	plan.context = run;
	run->trace = trace_start(&plan, &err);
	if (!run->trace) {
		say_failure(&err);
		return trace_failure_status(&err);
	}
	if (started)
		started(context);
	int status = watch(run, &err) ? write_last(run) : say_output_failure(&err);

	while (plan.background && !trace_is_stopped(run->trace) &&
	       !trace_is_interrupted(run->trace))
		trace_wait(run->trace, -1);
	return trace_close(run->trace, status);
}

int trace_run_and_tell(const struct trace_plan *plan, void (*started)(void *context), void *context)
{
	const struct options *options = plan->options;
	bool has_series = plan->background && series_is_wanted(options->output);
	struct run run = {.plan = plan,
	                  .options = options,
	                  .format = has_series ? series_format(options) : options->format};
	struct error err;

	if (!format_check(run.format, plan->service->kind, &err))
		return say_usage(options->command, "%s", err.message);
	if (has_series) {
		run.series = series_open(options, &err);
		if (!run.series)
			return say_failure(&err);
	} else if (options->output || !plan->background) {
		run.output = output_open(options->output, options->format, &err);
		if (!run.output)
			return say_failure(&err);
		output_shape(run.output, options->lines, options->tree, &options->narrowing);
	}
	int status = run_trace(&run, started, context);

	output_close(run.output);
	series_close(run.series);
	report_free(&run.earlier);
	vec_free_with_items(&run.said);
	return status;
}

int trace_run(const struct trace_plan *plan)
{
	return trace_run_and_tell(plan, NULL, NULL);
}
