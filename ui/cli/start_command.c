/* sonde start. It leaves a process behind, which is the daemon's guardian and writes the trace's
 * file. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "analyses/list.h"
#include "analyses/timing/service.h"
#include "base/error.h"
#include "daemon/daemon.h"
#include "tracer/proc/status.h"
#include "ui/cli/commands.h"
#include "ui/client/say.h"
#include "ui/client/series.h"
#include "ui/client/trace_run.h"

static void on_started(void *context)
{
	int fd = *(const int *)context;

	daemon_leave_terminal();
	if (write(fd, "", 1) != 1)
		raise(SIGTERM); /* the command was interrupted, so the trace is not wanted */
	close(fd);
}

/* An inherited descriptor may hold a lock, or be a pipe that someone reads until it is closed. They
 * stay open only if the output is one of them, such as /dev/fd/3. */
static void close_inherited(int kept, const char *output)
{
	if (!output || !strstr(output, "/fd/"))
		status_close_descriptors(kept);
}

static void __attribute__((noreturn))
run_guardian(const struct options *options, const struct service *service, int ready_fd)
{
	const struct trace_plan plan = {.options = options,
	                                .service = service,
	                                .config = options->config,
	                                .background = true};

	setsid();
	close_inherited(ready_fd, options->output);
	process_exit(trace_run_and_tell(&plan, on_started, &ready_fd));
}

/* If the trace fails to start, the guardian has already said why, unless it was killed. */
static int await_guardian(pid_t guardian, int ready_fd)
{
	int status = 0;
	char byte;

	if (read(ready_fd, &byte, 1) == 1)
		return EXIT_SUCCESS;
	waitpid(guardian, &status, 0);
	if (WIFEXITED(status) && WEXITSTATUS(status))
		return WEXITSTATUS(status);
	say("the trace was killed before it had started");
	return EXIT_FAILURE;
}

static const struct service *service_of(const struct command *command)
{
	const struct service *const *service = services;

	while (!(*service)->command || (*service)->command->options != command->options)
		service++;
	return *service;
}

/* Why the options for the trace's files do not go together, or NULL. */
static const char *misuse_of_output(const struct options *options)
{
	bool has_series = series_is_wanted(options->output);

	if (options->interval_ns && !options->output)
		return "a background trace has no terminal for -i to report on; add -o FOLDER/ for "
		       "a file for each interval, or -o FILE";
	if (!options->output &&
	    (options->lines || options->tree || narrowing_is_asked(&options->narrowing)))
		return "--lines, --tree, --focus, --ignore and --thread shape the files of -o; add "
		       "that, or give them to 'sonde status' or 'sonde stop'";
	if (options->keep && !has_series)
		return "--keep counts the files in a folder; add -i TIME -o FOLDER/";
	if (has_series && !options->interval_ns)
		return "a folder gets a file for each interval; add -i TIME, or give -o a file";
	if (has_series && options->format == FORMAT_OPENMETRICS)
		return "metrics are totals, so they belong in one file; give -o FOLDER/NAME.prom";
	return NULL;
}

static void set_unattended_defaults(const struct options *options)
{
	struct time_config *config = options->config;

	if (!options_given(options, "max-overhead"))
		config->options.max_overhead_percent = UNATTENDED_OVERHEAD_PERCENT;
	config->options.retries = true;
}

static int run_start(const struct options *options)
{
	const struct service *service = service_of(options->command);
	const char *misuse = misuse_of_output(options);
	struct error err;
	int ends[2];

	if (misuse)
		return say_usage(options->command, "%s", misuse);
	if (service == &time_service)
		set_unattended_defaults(options);
	signal(SIGCHLD, SIG_DFL);
	pid_t guardian = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;

	if (guardian < 0) {
		error_set_errno(&err, errno, "cannot start a background trace");
		return say_failure(&err);
	}
	close(ends[guardian == 0 ? 0 : 1]);
	if (guardian == 0)
		run_guardian(options, service, ends[1]);
	int status = await_guardian(guardian, ends[0]);

	close(ends[0]);
	return status;
}

#define START_DETAILS                                                                              \
	"Returns once the probes are armed. The trace outlasts a logout, and keeps its\n"          \
	"report until 'sonde stop'. With -i, -o FILE always has the totals, and\n"                 \
	"-o FOLDER/ gets a file for each interval, as JSON unless --format is given.\n"

const struct command start_command = {
        .name = "start",
        .usage = "[ANALYSIS] [OPTIONS] [FUNCTION...] -p PID",
        .summary = "keep an analysis running in the background",
        .details = START_DETAILS
        "ANALYSIS is a command such as profile or locks, and brings its own options:\n"
        "see 'sonde start profile --help'. The default is time, whose options follow,\n"
        "with --max-overhead 5 unless given; 0 is no limit.\n",
        .examples = "  sonde start '*Command' -p $(pidof redis-server)\n"
                    "  sonde start '*Command' -p $(pidof redis-server) \\\n"
                    "      -i 15s --format openmetrics -o redis.prom\n"
                    "  sonde start profile -p $(pidof redis-server) -i 1m -o profiles/\n",
        .shared = TIME_SHARED "keep ",
        .options = &time_options,
        .operands = "functions",
        .needs_operand = true,
        .needs_target = true,
        .run = run_start,
};

const struct command *start_command_for(char *const *words)
{
	static char name[32], shared[256], examples[160];
	static struct command variant;
	const struct service *service = *words ? command_analysis(*words) : NULL;

	if (!service || service == &time_service)
		return service ? &start_command : NULL;
	snprintf(name, sizeof(name), "start %s", service->name);
	snprintf(shared, sizeof(shared), "%skeep ", service->command->shared);
	snprintf(examples, sizeof(examples),
	         "  sonde %s -p $(pidof redis-server)\n"
	         "  sonde %s -p $(pidof redis-server) -i 1m -o night/\n",
	         name, name);
	variant = *service->command;
	variant.name = name;
	variant.usage = "[OPTIONS] -p PID";
	variant.details = START_DETAILS;
	variant.examples = examples;
	variant.shared = shared;
	variant.launches = false;
	variant.run = run_start;
	return &variant;
}
