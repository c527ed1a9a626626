/* sonde top: finds or starts the trace, runs the viewer on it, and prints the report. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "analyses/timing/service.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/mem.h"
#include "report/kinds/locks.h"
#include "report/kinds/time.h"
#include "ui/cli/commands.h"
#include "ui/client/launch.h"
#include "ui/client/say.h"
#include "ui/client/trace.h"
#include "ui/formats/render.h"
#include "ui/top/capture.h"
#include "ui/top/process_picker.h"
#include "ui/top/terminal/screen.h"
#include "ui/top/viewer.h"

struct top {
	struct options options; /* a shallow copy, whose target the picker may fill in */
	struct time_config *config;
	struct output *output;
	struct viewer viewer;
	pid_t picked, launched;
};

/* ---- Starting ---- */

static struct launch *prepare_captured(struct top *top, struct error *err)
{
	int streams[3];

	top->viewer.capture = capture_start(streams, err);
	if (!top->viewer.capture)
		return NULL;

	struct launch *launch = launch_prepare(top->options.launch, streams, err);

	for (int i = 0; i < 3; i++)
		if (streams[i] >= 0)
			close(streams[i]);
	top->viewer.view.has_output = true;
	top->launched = launch ? launch_pid(launch) : 0;
	return launch;
}

static bool says_how_to_trace(const struct options *options)
{
	option_foreach (row, &time_options)
		if (options_given(options, row->name))
			return true;
	return options->follow || options->no_follow || options->no_agent ||
	       options->trust_seccomp || options_given(options, "engine");
}

/* Where functions are named, a process that has no workers yet is traced alone, as by `time`. */
static bool wants_workers(const struct top *top, const pid_vec *pids)
{
	bool has_workers = false;

	if (top->options.no_follow)
		return false;
	vec_foreach (pid, pids) {
		enum family family = process_family(*pid);

		if (family == FAMILY_STRANGERS)
			return false;
		has_workers |= family == FAMILY_WORKERS;
	}
	return has_workers || !top->config->patterns.count;
}

static bool join(struct top *top, const struct trace_plan *plan, pid_t pid, struct error *err)
{
	struct trace *trace = trace_join(pid, plan, err);

	if (!trace)
		return false;

	json_t *patterns = json_array(), *result = NULL;

	vec_foreach (pattern, &top->config->patterns)
		json_array_append_new(patterns, json_text(*pattern));
	if (trace_open_service(trace, "watch", err))
		result = top->config->patterns.count
		                 ? trace_request(trace, "watch", "add",
		                                 json_pack("{sO}", "patterns", patterns), NULL, err)
		                 : json_object();
	top->viewer.trace = result ? trace : NULL;
	top->viewer.view.is_joined = result;
	if (!result)
		trace_close(trace, 0);
	json_decref(patterns);
	json_decref(result);
	return top->viewer.trace;
}

static bool start(struct top *top, struct error *err)
{
	struct options *options = &top->options;
	struct trace_plan plan = {.options = &top->options,
	                          .service = &time_service,
	                          .config = top->config,
	                          .quiet = !top->viewer.view.is_plain,
	                          .on_event = viewer_on_event,
	                          .context = &top->viewer};
	pid_vec pids = {0};
	bool found = options_find_targets(&top->options, &pids, err);
	/* With --name, the trace of any of the processes is joined, since `sonde start --name` has
	 * put them all in one trace. Options that say how to trace need a trace of our own. */
	bool may_join = (pids.count == 1 || !options->pids.count) && !says_how_to_trace(options);
	bool is_decided = !found;

	for (size_t i = 0; may_join && !is_decided && i < pids.count; i++)
		is_decided = join(top, &plan, pids.items[i], err) || err->code != ENOENT;
	if (!is_decided && !options->follow) {
		options->follow = wants_workers(top, &pids);
		/* A launched command is often a script that only starts the real program. */
		options->workers_only = !options->launch;
	}
	top->viewer.view.has_workers = options->follow && pids.count <= 1;
	vec_free(&pids);
	if (is_decided)
		return top->viewer.trace;
	if (top->options.launch && !top->viewer.view.is_plain) {
		plan.launch = prepare_captured(top, err);
		if (!plan.launch)
			return false;
	}
	top->viewer.trace = trace_start(&plan, err);
	return top->viewer.trace;
}

/* The screen is closed while the daemon is forked. Returns true with no trace if the user gave up.
 */
static bool pick_and_start(struct top *top, struct error *err)
{
	struct process_picker picker = {0};
	bool ok, follow = top->options.follow;

	while ((ok = screen_open(err))) {
		top->picked = process_picker_run(&picker);
		screen_close();
		top->options.follow = follow;
		top->options.pids = (pid_vec){&top->picked, 1, 1};
		if (!top->picked || start(top, err))
			break;
		picker.problem = mem_strdup(err->message);
	}
	process_picker_free(&picker);
	return ok;
}

/* ---- Running and ending ---- */

static bool watch(struct top *top, struct error *err)
{
	const struct options *options = &top->options;
	struct viewer *viewer = &top->viewer;
	bool choose = !top->config->patterns.count;

	if (options->duration_ns)
		viewer->deadline_ns = count_add(clock_now_ns(), options->duration_ns);
	if (viewer->view.is_plain) {
		/* Tables would spoil a report in another format on the same stream. */
		bool has_tables = options->format == FORMAT_TEXT || options->output;
		uint64_t interval_ns = options->interval_ns ? options->interval_ns : NS_PER_S;

		return viewer_run_plain(viewer, choose, has_tables ? interval_ns : 0, err);
	}

	bool ok = screen_open(err) && viewer_run(viewer, choose, err);

	screen_close();
	return ok;
}

static bool print_briefly(struct output *output, struct report *report, struct error *err)
{
	struct buffer text = {0};

	if (!report_time(report)->functions.count && !report_locks(report)->locks.count &&
	    !report->unmatched.count)
		return true;
	report_sort(report);
	render_text_brief(report, output_columns(output), &text);

	bool ok = output_write(output, text.data, text.size, err);

	buffer_free(&text);
	return ok;
}

static bool print_report(struct top *top, struct error *err)
{
	struct viewer *viewer = &top->viewer;
	struct report report;

	if (viewer->view.is_joined)
		viewer_close_drills(viewer);
	else if (!trace_detach(viewer->trace, err))
		return false;
	capture_release(viewer->capture);
	/* A background trace that was stopped has given its report to `sonde stop`. */
	if (viewer->view.is_joined && trace_is_stopped(viewer->trace) &&
	    !trace_has_last(viewer->trace))
		return true;
	if (!trace_report(viewer->trace, NULL, &report, err))
		return false;

	bool is_for_eyes = !viewer->view.is_plain && !top->options.output &&
	                   top->options.format == FORMAT_TEXT;

	if (!is_for_eyes && format_check(top->options.format, &report_kind_profile, NULL))
		viewer_add_samples(viewer, &report);

	bool ok = is_for_eyes ? print_briefly(top->output, &report, err)
	                      : output_report(top->output, &report, err);

	report_free(&report);
	return ok;
}

static int watch_and_end(struct top *top)
{
	struct viewer *viewer = &top->viewer;
	struct error err = {0};
	bool ok = watch(top, &err);

	if (!ok && viewer->view.is_joined && trace_is_stopped(viewer->trace)) {
		say("the background trace has been stopped");
		ok = true;
	}
	/* The viewer showed why the trace broke, but its screen is gone now. */
	if (!viewer->view.is_plain && !viewer->view.is_joined && trace_has_last(viewer->trace))
		say("%s", trace_failure(viewer->trace));
	ok = (ok || trace_has_last(viewer->trace)) && print_report(top, &err);
	capture_release(viewer->capture);

	/* EPIPE means that a reader such as head has seen enough. */
	int status = ok || err.code == EPIPE ? EXIT_SUCCESS : say_failure(&err);

	if (viewer->view.is_joined && !trace_is_over(viewer->trace))
		say("the background trace goes on; 'sonde stop' ends it");
	if (top->launched && trace_end(viewer->trace) != TRACE_EXITED)
		say("%s (pid %d) runs on without probes; Ctrl-C interrupts it",
		    top->options.launch[0], top->launched);
	return trace_close(viewer->trace, status);
}

/* ---- Saved reports ---- */

/* A file in the working folder may be called as a function is, so its name or its start decides. */
static bool is_report_file(const char *word)
{
	const char *dot = strrchr(word, '.');
	struct stat facts;
	int first = 0;

	if (dot && strcmp(dot, ".json") == 0 && !strpbrk(word, "*?["))
		return true;

	FILE *file = stat(word, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(word, "re") : NULL;

	if (file) {
		first = fgetc(file);
		fclose(file);
	}
	return first == '{';
}

static int browse(const struct options *options, const word_vec *files)
{
	struct report report;
	struct viewer viewer;
	struct error err;

	vec_foreach (name, &options->given)
		if (strcmp(*name, "ascii") != 0)
			return say_usage(options->command, "--%s does not apply to a saved report",
			                 *name);
	if (!screen_is_possible())
		return say_usage(
		        options->command,
		        "there is no terminal to show a saved report on; use 'sonde report'");
	viewer_init(&viewer);

	bool ok = reports_load(files, &report, &err);

	if (ok)
		viewer_load(&viewer, &report);
	if (ok && (ok = screen_open(&err)))
		viewer_browse(&viewer);
	screen_close();
	viewer_free(&viewer);
	return ok ? EXIT_SUCCESS : say_failure(&err);
}

static int run_top(const struct options *options)
{
	struct top top = {.options = *options, .config = options->config};
	bool has_target = options_have_target(options), is_plain = !screen_is_possible();
	struct error err;
	int status = EXIT_SUCCESS;

	if (!has_target && top.config->patterns.count &&
	    is_report_file(top.config->patterns.items[0]))
		return browse(options, &top.config->patterns);
	if (options->follow && options->no_follow)
		return say_usage(options->command, "give -f or --no-follow, not both");
	if (!options_given(options, "max-overhead"))
		top.config->options.max_overhead_percent = UNATTENDED_OVERHEAD_PERCENT;
	if (!format_check(options->format, &report_kind_time, &err))
		return say_usage(options->command, "%s", err.message);
	if (is_plain && !has_target)
		return say_usage(options->command, "with no terminal to choose a process on, give "
		                                   "-p PID, --name PROGRAM or -- COMMAND");
	top.output = output_open(options->output, options->format, &err);
	if (!top.output)
		return say_failure(&err);
	viewer_init(&top.viewer);
	top.viewer.view.is_plain = is_plain;
	if (!(has_target ? start(&top, &err) : pick_and_start(&top, &err))) {
		capture_release(top.viewer.capture);
		say_failure(&err);
		status = trace_failure_status(&err);
	} else if (top.viewer.trace) {
		status = watch_and_end(&top);
	}
	capture_free(top.viewer.capture);
	viewer_free(&top.viewer);
	output_close(top.output);
	return status;
}

const struct command top_command = {
        .name = "top",
        .usage = "[OPTIONS] [FUNCTION...] [TARGET] | FILE...",
        .summary = "see where a program's time goes, live",
        .details = "With no target it offers a picker, and with no function it opens on an\n"
                   "overview; ? lists the keys. Quitting detaches and prints the report. A\n"
                   "background trace is joined, and goes on. FILE is a report saved with --json.\n"
                   "Into a pipe, it prints a table each second, or each -i.\n",
        .examples = "  sonde top\n"
                    "  sonde top -p $(pidof redis-server) '*Command'\n"
                    "  sonde top malloc free -- du -sh /usr\n"
                    "  sonde top run.json\n",
        .shared = TIME_SHARED "no-follow ",
        .options = &time_options,
        .operands = "functions",
        .launches = true,
        .run = run_top,
};
