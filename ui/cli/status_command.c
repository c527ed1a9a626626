/* sonde status and sonde stop: the clients of background traces. */
#include <errno.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/macros.h"
#include "base/text.h"
#include "daemon/channel.h"
#include "daemon/kept_reports.h"
#include "daemon/rendezvous.h"
#include "report/report_merge.h"
#include "report/text/table.h"
#include "ui/cli/commands.h"
#include "ui/client/say.h"
#include "ui/client/trace.h"

#define STOP_PATIENCE_NS (10 * NS_PER_S)
#define STOP_POLL_MS 100

struct joined {
	struct trace *trace;
	json_t *status;
};

typedef VEC(struct joined) joined_vec;

static void leave(struct joined *joined)
{
	json_decref(joined->status);
	trace_close(joined->trace, 0);
}

static void leave_all(joined_vec *traces)
{
	vec_foreach (joined, traces)
		leave(joined);
	vec_free(traces);
}

static struct kept_name name_in(const json_t *status)
{
	return (struct kept_name){
	        (int)json_integer_value(json_object_get(status, "pid")),
	        (uint64_t)json_integer_value(json_object_get(status, "start_unix_ns"))};
}

static bool is_joined(const joined_vec *traces, struct kept_name name)
{
	vec_foreach (joined, traces)
		if (name_in(joined->status).pid == name.pid &&
		    name_in(joined->status).start_unix_ns == name.start_unix_ns)
			return true;
	return false;
}

/* Takes over the trace, which may be NULL. A trace of several processes is added only once. */
static bool add(joined_vec *traces, struct trace *trace, struct error *err)
{
	if (!trace)
		return false;
	struct joined joined = {trace, trace_status(trace, err)};
	bool answered = joined.status;

	if (answered && !is_joined(traces, name_in(joined.status)))
		vec_push(traces, joined);
	else
		leave(&joined);
	return answered;
}

static bool join(joined_vec *traces, pid_t pid, struct error *err)
{
	struct trace *trace = trace_join(pid, NULL, err);

	return add(traces, trace || err->code != ENOENT ? trace : trace_recall(pid, NULL), err);
}

/* ---- The list ---- */

static void add_row(struct table *table, const json_t *status)
{
	const json_t *exit_status = json_object_get(status, "exit_status"), *pid;
	json_int_t duration_ns = json_integer_value(json_object_get(status, "duration_ns"));
	struct buffer pids = {0}, state = {0};
	size_t i;

	json_array_foreach (json_object_get(status, "pids"), i, pid)
		buffer_printf(&pids, "%s%lld", i ? "," : "", json_integer_value(pid));
	buffer_printf(&state, "%s", message_text(status, "state"));
	if (exit_status && i == 1)
		buffer_printf(&state, " (status %lld)", json_integer_value(exit_status));
	table_add(table, buffer_text(&pids));
	table_add(table, buffer_text(&state));
	table_add(table, text_duration_short((uint64_t)duration_ns).text);
	table_add(table, message_text(status, "probes"));
	table_add(table, message_text(status, "command"));
	buffer_free(&pids);
	buffer_free(&state);
}

static void render_table(const joined_vec *traces, unsigned width, struct buffer *out)
{
	static const struct table_column columns[] = {
	        {"PID", TABLE_WORDS, 0},    {"STATE", TABLE_WORDS, 0},  {"TRACED", TABLE_NUMBER, 1},
	        {"PROBES", TABLE_WORDS, 2}, {"COMMAND", TABLE_NAME, 0},
	};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};

	vec_foreach (joined, traces)
		add_row(&table, joined->status);
	table_finish(&table, width, out);
	if (!traces->count)
		buffer_printf(out, "No background traces; 'sonde start' begins one.\n");
}

static void render_json(const joined_vec *traces, struct buffer *out)
{
	json_t *list = json_array();

	vec_foreach (joined, traces)
		json_array_append(list, joined->status);
	json_append(out, json_pack("{sissso}", "version", REPORT_VERSION, "kind", "status",
	                           "traces", list));
	buffer_printf(out, "\n");
}

/* A running trace has a kept report too. The kept reports are listed before the running traces, so
 * that a trace that starts in between is not taken for one that has ended. */
static bool join_all(joined_vec *traces, int *status, struct error *err)
{
	kept_name_vec kept = {0};
	pid_vec pids = {0};

	kept_list(&kept);
	bool ok = rendezvous_list(&pids, err);

	vec_foreach (pid, &pids) {
		if (add(traces, trace_join(*pid, NULL, err), err) || err->code == ENOENT)
			continue;
		say("pid %d: %s", *pid, err->message);
		*status = EXIT_FAILURE;
		vec_foreach (name, &kept)
			name->pid = name->pid == *pid ? 0 : name->pid;
	}
	vec_foreach (name, &kept)
		if (name->pid && !is_joined(traces, *name))
			add(traces, trace_recall(0, name), err);
	vec_free(&kept);
	vec_free(&pids);
	return ok;
}

static int list_traces(const struct options *options, struct output *output)
{
	struct buffer text = {0};
	joined_vec traces = {0};
	struct error err;
	int status = EXIT_SUCCESS;

	if (!join_all(&traces, &status, &err))
		return say_failure(&err);
	if (options->format == FORMAT_JSON)
		render_json(&traces, &text);
	else
		render_table(&traces, output_columns(output), &text);
	if (!output_write(output, text.data, text.size, &err))
		status = say_output_failure(&err);
	buffer_free(&text);
	leave_all(&traces);
	return status;
}

/* ---- Reports ---- */

/* --name may also find processes that began after the trace did. Those are skipped. */
static bool join_named(const struct options *options, joined_vec *traces, struct error *err)
{
	pid_vec pids = {0};
	bool ok = options_find_targets(options, &pids, err);

	for (size_t i = 0; ok && i < pids.count; i++)
		ok = join(traces, pids.items[i], err) ||
		     (i >= options->pids.count && err->code == ENOENT);
	vec_free(&pids);
	return ok && traces->count;
}

static bool write_report(const joined_vec *traces, struct output *output, struct error *err)
{
	struct report sum = {0};
	bool ok = true;

	for (size_t i = 0; ok && i < traces->count; i++) {
		struct report next = {0};

		ok = trace_report(traces->items[i].trace, NULL, i ? &next : &sum, err) &&
		     (i == 0 || report_merge(&sum, &next, err));
		report_free(&next);
	}
	ok = ok && output_report(output, &sum, err);
	report_free(&sum);
	return ok;
}

static int report_so_far(const struct options *options, struct output *output)
{
	joined_vec traces = {0};
	struct error err;
	bool ok = join_named(options, &traces, &err) && write_report(&traces, output, &err);

	leave_all(&traces);
	return ok ? EXIT_SUCCESS : say_output_failure(&err);
}

/* The daemon hangs up once the guardian has written its file for the last time. */
static void dismiss(struct trace *trace)
{
	uint64_t deadline_ns = clock_now_ns() + STOP_PATIENCE_NS;

	trace_discard(trace);
	trace_order(trace, "stop", NULL, NULL);
	while (trace_end(trace) != TRACE_BROKEN && clock_now_ns() < deadline_ns)
		trace_wait(trace, STOP_POLL_MS);
}

static int stop_traces(const struct options *options, struct output *output)
{
	joined_vec traces = {0};
	struct error err;
	bool ok = join_named(options, &traces, &err);

	vec_foreach (joined, &traces)
		ok = ok && trace_detach(joined->trace, &err);
	if (ok && !write_report(&traces, output, &err)) {
		error_append(&err, "\nthe probes are out, and the report waits for the next "
		                   "'sonde stop'");
		ok = false;
	}
	int status = ok ? EXIT_SUCCESS : say_failure(&err);

	vec_foreach (joined, &traces) {
		if (trace_is_unrestored(joined->trace))
			status = EXIT_FAILURE;
		if (ok)
			dismiss(joined->trace);
	}
	leave_all(&traces);
	return status;
}

static int with_output(const struct options *options,
                       int (*run)(const struct options *options, struct output *output))
{
	struct error err;
	struct output *output = output_open(options->output, options->format, &err);
	int status = output ? run(options, output) : say_failure(&err);

	output_close(output);
	return status;
}

static int run_status(const struct options *options)
{
	if (options_have_target(options))
		return with_output(options, report_so_far);
	if (options->format != FORMAT_TEXT && options->format != FORMAT_JSON)
		return say_usage(
		        options->command,
		        "the list of traces comes as text or json; for a report, add -p PID");
	return with_output(options, list_traces);
}

static int run_stop(const struct options *options)
{
	return with_output(options, stop_traces);
}

const struct command status_command = {
        .name = "status",
        .usage = "[OPTIONS] [-p PID]",
        .summary = "list the background traces, or show one's report so far",
        .examples = "  sonde status\n"
                    "  sonde status -p $(pidof redis-server)\n",
        .shared = SHARED_PROCESSES,
        .run = run_status,
};

const struct command stop_command = {
        .name = "stop",
        .usage = "[OPTIONS] -p PID",
        .summary = "end a background trace, and show its report",
        .examples = "  sonde stop -p $(pidof redis-server)\n"
                    "  sonde stop -p $(pidof redis-server) --json -o run.json\n",
        .shared = SHARED_PROCESSES,
        .needs_target = true,
        .run = run_stop,
};
