/* A trace's kernel engine, and the life of a trace that has no other: its targets are never
 * attached to, so their ends are looked for here. */
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "daemon/private.h"
#include "kernel/kernel.h"
#include "tracer/proc/status.h"

bool host_is_system(const struct host *host)
{
	return host->plan->is_system;
}

static bool on_progress(void *context, size_t done, size_t total)
{
	host_progress(context, done, total);
	return host_may_wait(context, NULL, 0);
}

static void on_remark(void *context, const char *text)
{
	host_say(context, "%s", text);
}

struct kernel *host_kernel(struct host *host, struct error *err)
{
	const struct daemon_plan *plan = host->plan;

	if (!host->kernel)
		host->kernel = kernel_open(
		        &(struct kernel_options){.pids = plan->pids,
		                                 .is_system = plan->is_system,
		                                 .follows = plan->engine.follow,
		                                 .is_launched = host_launched(host) &&
		                                                !host_is_under_way(host),
		                                 .command = plan->engine.command,
		                                 .progress = on_progress,
		                                 .say = on_remark,
		                                 .context = host},
		        err);
	return host->kernel;
}

/* A launched command is a child of this process, and the command reaps it after the trace. */
static void note_exit_status(struct host *host)
{
	siginfo_t info = {0};

	if (!host_launched(host) || host->run.exited ||
	    waitid(P_PID, (id_t)host->plan->pids.items[0], &info, WEXITED | WNOHANG | WNOWAIT) <
	            0 ||
	    !info.si_pid)
		return;
	host->run.exited = true;
	host->run.exit_status = process_shell_status(
	        info.si_code == CLD_EXITED ? W_EXITCODE(info.si_status, 0) : info.si_status);
}

void host_look_at_kernel(struct host *host)
{
	pid_vec alive = {0};

	if (!host->kernel)
		return;
	if (kernel_missed_children(host->kernel))
		host_warn(host, "the kernel engine had no room to follow some children, so their "
		                "events are missing; use --system");
	kernel_targets(host->kernel, &alive);
	if (!host->engine && host->plan->pids.count) {
		note_exit_status(host);
		host->is_idle = !alive.count;
	}
	vec_free(&alive);
}

static void stop_watching(struct host *host)
{
	if (host->first_target_fd < 0)
		return;
	host_unwatch(host, host->first_target_fd);
	close(host->first_target_fd);
	host->first_target_fd = -1;
}

static void on_first_target_ended(void *context)
{
	stop_watching(context);
	host_look_at_kernel(context);
}

/* Each round looks at all the targets. The first is watched too, so that a short trace ends with
 * its command and not a tenth of a second later. */
bool host_watch_targets(struct host *host, struct error *err)
{
	const struct daemon_plan *plan = host->plan;
	struct status status;

	for (size_t i = 0; i < plan->pids_given; i++) {
		pid_t pid = plan->pids.items[i];

		if (!status_read_living(status_live_thread(pid), &status))
			return error_set(err,
			                 "there is no process %d; find its pid with pidof or pgrep",
			                 pid);
		if (status.pid != pid)
			return error_set(err, "%d is a thread; give its process, -p %d", pid,
			                 status.pid);
	}
	if (!host_kernel(host, err))
		return false;
	host->first_target_fd = plan->pids.count ? pidfd_open(plan->pids.items[0], 0) : -1;
	if (host->first_target_fd >= 0)
		host_watch(host, host->first_target_fd, on_first_target_ended, host);
	return true;
}

void host_close_kernel(struct host *host)
{
	stop_watching(host);
	kernel_close(host->kernel);
}
