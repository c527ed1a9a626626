/* sonde start. It leaves a process behind, which is the daemon's guardian and writes the trace's
 * file. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "analyses/timing/service.h"
#include "base/error.h"
#include "daemon/daemon.h"
#include "tracer/proc/status.h"
#include "ui/cli/commands.h"
#include "ui/client/say.h"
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
run_guardian(const struct options *options, const struct time_config *config, int ready_fd)
{
	const struct trace_plan plan = {
	        .options = options, .service = &time_service, .config = config, .background = true};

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

static int run_start(const struct options *options)
{
	struct time_config *config = options->config;
	struct error err;
	int ends[2];

	if (!options_given(options, "max-overhead"))
		config->options.max_overhead_percent = UNATTENDED_OVERHEAD_PERCENT;
	config->options.retries = true;
	if (options->interval_ns && !options->output)
		return say_usage(
		        options->command,
		        "a background trace has no terminal for -i to report on; add -o FILE");
	signal(SIGCHLD, SIG_DFL);
	pid_t guardian = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;

	if (guardian < 0) {
		error_set_errno(&err, errno, "cannot start a background trace");
		return say_failure(&err);
	}
	close(ends[guardian == 0 ? 0 : 1]);
	if (guardian == 0)
		run_guardian(options, config, ends[1]);
	int status = await_guardian(guardian, ends[0]);

	close(ends[0]);
	return status;
}

const struct command start_command = {
        .name = "start",
        .usage = "[OPTIONS] FUNCTION... -p PID",
        .summary = "keep timing functions in the background",
        .details = "Returns once the probes are armed. The trace outlasts a logout, and keeps its\n"
                   "report until 'sonde stop'. --max-overhead is 5 unless given; 0 is no limit.\n"
                   "--format applies to the file of -o.\n",
        .examples = "  sonde start '*Command' -p $(pidof redis-server)\n"
                    "  sonde start '*Command' -p $(pidof redis-server) \\\n"
                    "      -i 15s --format openmetrics -o redis.prom\n",
        .shared = TIME_SHARED,
        .options = &time_options,
        .operands = "functions",
        .needs_operand = true,
        .needs_target = true,
        .run = run_start,
};
