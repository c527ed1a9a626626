/* sonde status and sonde stop: the clients of background traces. */
#include <errno.h>
#include <string.h>

#include "analyses/list.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/macros.h"
#include "base/text.h"
#include "daemon/channel.h"
#include "daemon/kept_reports.h"
#include "daemon/rendezvous.h"
#include "daemon/service.h"
#include "report/kind.h"
#include "report/report_merge.h"
#include "report/text/table.h"
#include "ui/cli/commands.h"
#include "ui/client/other_tracer.h"
#include "ui/client/say.h"
#include "ui/client/trace.h"

#define STOP_PATIENCE_NS (10 * NS_PER_S)
#define STOP_POLL_MS 100

struct selection {
	word_vec analyses; /* none stands for all */
};

struct joined {
	struct trace *trace;
	json_t *status;
};

typedef VEC(struct joined) joined_vec;

static bool is_selected(const struct options *options, const char *analysis)
{
	const word_vec *analyses = &((const struct selection *)options->config)->analyses;

	vec_foreach (name, analyses)
		if (strcmp(*name, analysis) == 0)
			return true;
	return !analyses->count;
}

/* The daemon of a release that could only time does not say. */
static const char *analysis_in(const json_t *status)
{
	return *message_text(status, "analysis") ? message_text(status, "analysis")
	                                         : services[0]->name;
}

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

static bool is_joined(const joined_vec *traces, struct kept_name name)
{
	vec_foreach (joined, traces)
		if (kept_name_in(joined->status).pid == name.pid &&
		    kept_name_in(joined->status).start_unix_ns == name.start_unix_ns)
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

	if (answered && !is_joined(traces, kept_name_in(joined.status)))
		vec_push(traces, joined);
	else
		leave(&joined);
	return answered;
}

/* Adds those traces of pid that are selected. Fails with ENOENT if it has none. */
static bool join(const struct options *options, joined_vec *traces, pid_t pid, struct error *err)
{
	const word_vec *analyses = &((const struct selection *)options->config)->analyses;
	bool has_any = false;

	for (const struct service *const *service = services; *service; service++) {
		if (!command_analysis((*service)->name) || !is_selected(options, (*service)->name))
			continue;
		struct trace *trace = trace_visit(pid, (*service)->name, err);

		if (!trace && err->code == ENOENT)
			trace = trace_recall_newest(pid, *service);
		if (add(traces, trace, err))
			has_any = true;
		else if (trace || err->code != ENOENT)
			return false;
	}
	if (has_any)
		return true;
	if (options->system && pid == SYSTEM_TRACE_PID)
		error_set(err, "the whole system has no such background trace of yours; 'sonde "
		               "status' lists them");
	else if (!other_tracer_explain(pid, err))
		error_set(err,
		          "pid %d has no background trace of yours%s%s; 'sonde status' lists them",
		          pid, analyses->count == 1 ? " for " : "",
		          analyses->count == 1 ? analyses->items[0] : "");
	err->code = ENOENT;
	return false;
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
	bool is_system = strcmp(message_text(status, "command"), REPORT_WHOLE_SYSTEM) == 0;

	table_add(table, is_system ? "all" : buffer_text(&pids));
	table_add(table, analysis_in(status));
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
	        {"PID", TABLE_WORDS, 0},    {"ANALYSIS", TABLE_WORDS, 0},
	        {"STATE", TABLE_WORDS, 0},  {"TRACED", TABLE_NUMBER, 1},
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
	rendezvous_name_vec sockets = {0};

	kept_list(&kept);
	bool ok = rendezvous_list(&sockets, err);

	vec_foreach (socket, &sockets) {
		if (add(traces, trace_visit(socket->pid, socket->analysis, err), err) ||
		    err->code == ENOENT)
			continue;
		say("pid %d: %s", socket->pid, err->message);
		*status = EXIT_FAILURE;
		vec_foreach (name, &kept)
			name->pid = name->pid == socket->pid ? 0 : name->pid;
	}
	vec_foreach (name, &kept)
		if (name->pid && !is_joined(traces, *name))
			add(traces, trace_recall(*name), err);
	vec_free(&kept);
	vec_free(&sockets);
	return ok;
}

static void leave_unselected(const struct options *options, joined_vec *traces)
{
	size_t kept = 0;

	vec_foreach (joined, traces) {
		if (is_selected(options, analysis_in(joined->status)))
			traces->items[kept++] = *joined;
		else
			leave(joined);
	}
	traces->count = kept;
}

static int list_traces(const struct options *options, struct output *output)
{
	struct buffer text = {0};
	joined_vec traces = {0};
	struct error err;
	int status = EXIT_SUCCESS;

	if (!join_all(&traces, &status, &err))
		return say_failure(&err);
	leave_unselected(options, &traces);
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

/* Only text can have the reports of several analyses, one after another. */
static bool check_formats(const struct options *options, const joined_vec *traces,
                          struct error *err)
{
	const char *first = analysis_in(traces->items[0].status);
	bool is_shaped = options->lines || options->tree || narrowing_is_asked(&options->narrowing);

	vec_foreach (joined, traces) {
		const char *analysis = analysis_in(joined->status);
		const struct service *service = command_analysis(analysis);

		if (options->format != FORMAT_TEXT && strcmp(analysis, first) != 0)
			return error_set(
			        err,
			        "both %s and %s are running there, and %s holds one report; "
			        "name one, as in 'sonde %s %s ...'",
			        first, analysis, format_name(options->format),
			        options->command->name, first);
		if (!service)
			continue;
		if (!format_check(options->format, service->kind, err))
			return false;
		if (is_shaped && !service->kind->name_lines)
			return error_set(
			        err,
			        "--lines, --tree, --focus, --ignore and --thread do not apply "
			        "to %s; leave them out, or name another analysis",
			        analysis);
	}
	return true;
}

/* --name may also find processes that began after the trace did. Those are skipped. */
static bool join_named(const struct options *options, joined_vec *traces, struct error *err)
{
	pid_vec pids = {0};
	bool ok = options_find_targets(options, &pids, err);

	if (options->system)
		vec_push(&pids, SYSTEM_TRACE_PID);
	for (size_t i = 0; ok && i < pids.count; i++)
		ok = join(options, traces, pids.items[i], err) ||
		     (i >= options->pids.count && err->code == ENOENT);
	vec_free(&pids);
	return ok && traces->count && check_formats(options, traces, err);
}

/* The reports of one analysis are merged. */
static bool write_report_of(const char *analysis, const joined_vec *traces, struct output *output,
                            struct error *err)
{
	struct report sum = {0};
	bool ok = true;

	for (size_t i = 0; ok && i < traces->count; i++) {
		struct report next = {0};
		bool is_first = !sum.kind;

		if (strcmp(analysis_in(traces->items[i].status), analysis) != 0)
			continue;
		ok = trace_report(traces->items[i].trace, NULL, is_first ? &sum : &next, err) &&
		     (is_first || report_merge(&sum, &next, err));
		report_free(&next);
	}
	ok = ok && (!sum.kind || output_report(output, &sum, err));
	report_free(&sum);
	return ok;
}

static bool write_report(const joined_vec *traces, struct output *output, struct error *err)
{
	bool ok = true;

	for (const struct service *const *service = services; ok && *service; service++)
		ok = write_report_of((*service)->name, traces, output, err);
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

	if (!output)
		return say_failure(&err);
	output_shape(output, options->lines, options->tree, &options->narrowing);
	int status = run(options, output);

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

static bool check_selection(const void *config, struct error *err)
{
	vec_foreach (name, &((const struct selection *)config)->analyses)
		if (!command_analysis(*name))
			return error_set(
			        err,
			        "'%s' is no analysis, such as time or profile; a process goes "
			        "after -p or --name",
			        *name);
	return true;
}

static const struct option_row selection_row = {"analyses", .type = OPTION_WORDS,
                                                .offset = offsetof(struct selection, analyses),
                                                .value = "ANALYSIS"};

static const struct option_table selection_options = {&selection_row, 1, sizeof(struct selection),
                                                      check_selection};

const struct command status_command = {
        .name = "status",
        .usage = "[ANALYSIS] [OPTIONS] [-p PID]",
        .summary = "list the background traces, or show their reports so far",
        .details = "ANALYSIS, such as time or profile, picks one of a process's traces.\n",
        .examples = "  sonde status\n"
                    "  sonde status -p $(pidof redis-server)\n",
        .shared = "system " SHARED_PROCESSES SHARED_STACKS,
        .options = &selection_options,
        .operands = "analyses",
        .run = run_status,
};

const struct command stop_command = {
        .name = "stop",
        .usage = "[ANALYSIS] [OPTIONS] -p PID",
        .summary = "end a process's background traces, and show their reports",
        .details = "ANALYSIS, such as time or profile, ends only that one.\n",
        .examples = "  sonde stop -p $(pidof redis-server)\n"
                    "  sonde stop time -p $(pidof redis-server) --json -o run.json\n",
        .shared = "system " SHARED_PROCESSES SHARED_STACKS,
        .options = &selection_options,
        .operands = "analyses",
        .needs_target = true,
        .run = run_stop,
};
