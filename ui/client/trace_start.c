/* Starting or joining a daemon, guarding its targets, and seeing it and a launched command to their
 * ends. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "analyses/list.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/mem.h"
#include "daemon/checkpoint.h"
#include "daemon/daemon.h"
#include "daemon/guests.h"
#include "daemon/rendezvous.h"
#include "daemon/service.h"
#include "engine/engine.h"
#include "tracer/proc/files.h"
#include "tracer/proc/status.h"
#include "tracer/proc/stuck.h"
#include "ui/client/launch.h"
#include "ui/client/other_tracer.h"
#include "ui/client/say.h"
#include "ui/client/trace_private.h"

#define TURN_PATIENCE_NS (5 * NS_PER_S)  /* for another guardian of the same process */
#define RETRY_PATIENCE_NS (2 * NS_PER_S) /* for another daemon to come or go */

enum {
	TURN_POLL_US = 2000,
	RETRY_PAUSE_MOST_US = 20000,
	TRIES_LEAST = 10, /* on a loaded machine, a few can take up all the patience */
	STUCK_PATIENCE_MS = 500,
	QUIET_WAIT_MS = 1000 /* for a launched command, before saying why we are still there */
};

/* ---- The guardian ---- */

/* If a process has a thread that cannot be stopped now, a child of ours stays behind to restore it
 * later. That is not done for a launched command: under Yama only its parent may trace it, and we
 * wait for its end anyway. */
static bool restore_later(struct trace *trace, pid_t pid)
{
	if (trace->launch || !stuck_for_long(pid, STUCK_PATIENCE_MS))
		return false;
	pid_t child = fork();

	if (child == 0) {
		setsid();
		status_close_descriptors(-1);
		daemon_leave_terminal();
		_exit(engine_recover(pid, NULL) ? EXIT_SUCCESS : EXIT_FAILURE);
	}
	if (child > 0)
		error_append(&trace->failure,
		             "; a thread of pid %d cannot be stopped now, so process %d stays to "
		             "remove the probes when it can",
		             pid, child);
	return child > 0;
}

/* Every command that shared the daemon is a guardian, and they restore a process one at a time. The
 * lock is on its folder in /proc, which anyone can take, so the wait has a limit. */
static int await_turn(pid_t pid)
{
	uint64_t deadline_ns = clock_now_ns() + TURN_PATIENCE_NS;
	int lock = open(proc_path(pid, "").text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	while (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK &&
	       clock_now_ns() < deadline_ns)
		usleep(TURN_POLL_US);
	return lock;
}

static bool restore(pid_t pid, struct error *err)
{
	int lock = await_turn(pid);
	bool is_restored = !other_tracer_await_release(pid) || engine_recover(pid, err);

	if (lock >= 0)
		close(lock);
	return is_restored;
}

static void restore_targets(struct trace *trace)
{
	struct error why;
	bool restored = true;

	vec_foreach (pid, &trace->guarded) {
		bool is_put_off = restore_later(trace, *pid);

		if (!is_put_off && restore(*pid, &why))
			continue;
		restored = false;
		if (!is_put_off)
			error_append(&trace->failure,
			             "; pid %d runs on, but keeps its probes until sonde next "
			             "attaches (%s)",
			             *pid, why.message);
	}
	if (restored && trace->guarded.count)
		error_append(&trace->failure, "; the probes were removed");
	trace->guarded.count = 0;
}

bool trace_hang_up(struct trace *trace)
{
	bool has_died = trace->daemon && trace->is_cut_off;
	pid_t child = trace->is_guest || (trace->daemon_lingers && !has_died) ? 0 : trace->daemon;
	int status = 0;

	channel_close(&trace->channel);
	trace->daemon = 0;
	if (trace->in_process.is_running)
		pthread_join(trace->in_process.thread, NULL);
	trace->in_process.is_running = false;
	while (child && waitpid(child, &status, 0) < 0 && errno == EINTR)
		continue;
	if (status == 0 && !(trace->is_guest && has_died))
		return true;
	if (trace->is_guest)
		error_set(&trace->failure, "the daemon was killed, or has failed");
	else if (WIFSIGNALED(status))
		error_set(&trace->failure, "the daemon was killed (%s)",
		          strsignal(WTERMSIG(status)));
	else
		error_set(&trace->failure, "the daemon failed");
	restore_targets(trace);
	rendezvous_remove_stale_doors();
	return false;
}

/* ---- Starting ---- */

static bool is_in_kernel(const struct trace *trace)
{
	const struct service *service = trace->plan.service;
	bool is_system = trace->plan.options->system;

	return service_is_in_kernel(service, trace->plan.config, is_system) &&
	       (is_system || !service->overrules_config ||
	        !service->overrules_config(&trace->guarded,
	                                   trace->launch ? launch_argv(trace->launch) : NULL));
}

static struct daemon_plan plan_for_daemon(const struct trace *trace)
{
	const struct options *options = trace->plan.options;

	return (struct daemon_plan){
	        .services = services,
	        .service =
	                is_in_kernel(trace) ? trace->plan.service->in_kernel : trace->plan.service,
	        .config = trace->plan.config,
	        .in_kernel = is_in_kernel(trace),
	        .is_system = options->system,
	        .pids = trace->guarded,
	        .pids_given = trace->launch ? 1 : options->pids.count,
	        .launch = trace->launch ? launch_argv(trace->launch) : NULL,
	        .engine = {.command = getpid(),
	                   .follow = options->follow,
	                   .workers_only = options->workers_only,
	                   .trap_only = options->trap_only,
	                   .no_agent = options->no_agent,
	                   .trust_seccomp = options->trust_seccomp},
	        .background = trace->plan.background,
	        .duration_ns = options->duration_ns,
	        .signals = trace->signals,
	        .checkpoints = trace->checkpoints,
	        .listener = trace->listener,
	};
}

/* The daemon takes over the targets, which need no guarding, and the listener. */
static bool start_daemon_thread(struct trace *trace, struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_set_errno(err, errno, "cannot start the daemon");
	trace_connect(trace, ends[0]);
	trace->in_process =
	        (struct daemon_thread){.plan = plan_for_daemon(trace), .command_fd = ends[1]};
	trace->guarded = (pid_vec){0};
	if (daemon_start_thread(&trace->in_process)) {
		trace->listener = -1;
		return true;
	}
	error_set_errno(err, errno, "cannot start the daemon");
	close(ends[1]);
	return false;
}

static bool fork_daemon(struct trace *trace, struct error *err)
{
	const struct daemon_plan plan = plan_for_daemon(trace);
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_set_errno(err, errno, "cannot start the daemon");
	pid_t pid = fork();

	if (pid == 0) {
		close(ends[0]);
		launch_forget(trace->launch);
		trace->guarded = (pid_vec){0};
		trace->checkpoints = NULL;
		trace->listener = -1;
		trace_free(trace);
		daemon_run(&plan, ends[1]);
	}
	if (pid < 0)
		error_set_errno(err, errno, "cannot start the daemon");
	close(ends[1]);
	trace_connect(trace, ends[0]);
	trace->daemon = pid < 0 ? 0 : pid;
	return pid > 0;
}

/* Takes over the connection to a daemon's door. One that hangs up was about to end. */
static bool join_daemon(struct trace *trace, int door, struct error *err)
{
	const struct daemon_plan plan = plan_for_daemon(trace);
	pid_t daemon = rendezvous_peer(door);
	struct error why;

	trace->is_guest = true;
	trace_connect(trace, door);
	error_set(&why, "its daemon has hung up");
	bool is_sent = guest_ask_to_join(&trace->channel, &plan);
	json_t *result = is_sent ? trace_await_result(trace, NULL, &why) : NULL;

	if (result) {
		json_decref(result);
		trace->daemon = daemon;
		return true;
	}
	other_tracer_introduce(&trace->guarded, daemon, err);
	error_append(err, "%s", why.message);
	err->code = !is_sent || trace->is_cut_off ? EBUSY : 0;
	return false;
}

static bool find_daemon(struct trace *trace, struct error *err)
{
	int door = -1;

	if (trace->plan.background)
		trace->listener = rendezvous_socket();
	if (!trace->guarded.count || is_in_kernel(trace))
		return start_daemon_thread(trace, err);
	trace->first_pid = trace->guarded.items[0];
	trace->checkpoints = checkpoints_open(err);
	if (!trace->checkpoints)
		return false;
	if (!trace->launch &&
	    !other_tracer_knock(&trace->guarded, trace->plan.options->follow, &door, err))
		return false;
	return door < 0 ? fork_daemon(trace, err) : join_daemon(trace, door, err);
}

static bool run_command(struct trace *trace, struct error *err)
{
	struct launch *launch = trace->launch;

	if (trace->daemon && launch_loses_privilege(launch)) {
		char *text =
		        mem_printf("%s is setuid, setgid or has capabilities, and runs without "
		                   "them while it is traced; run sonde with sudo to keep them",
		                   launch_argv(launch)[0]);

		trace_warn(trace, text);
		free(text);
	}
	return launch_release(launch, err);
}

static void warn_of_left_out(struct trace *trace)
{
	char *text = options_left_out(trace->plan.options);

	if (text)
		trace_order(trace, "warn", json_pack("{so}", "text", json_text(text)), NULL);
	free(text);
}

/* The daemon sends "armed" before it replies. If it dies between the two, a foreground trace of
 * running processes has still started, and has figures to report. */
static bool order_start(struct trace *trace, struct error *err)
{
	return trace_order(trace, "start", NULL, err) ||
	       (trace->armed && trace->has_last && !trace->launch && !trace->plan.background);
}

static bool begin(struct trace *trace, struct error *err)
{
	struct launch *launch = trace->launch;

	if (launch)
		vec_push(&trace->guarded, launch_pid(launch));
	else if (!options_find_targets(trace->plan.options, &trace->guarded, err))
		return false;
	vec_foreach (pid, &trace->guarded)
		if (*pid == getpid())
			return error_set(err, "pid %d is this sonde; name another process", *pid);
	if (!find_daemon(trace, err) ||
	    (launch && trace->daemon && !launch_permit(launch, trace->daemon, err)) ||
	    !order_start(trace, err) || (launch && !run_command(trace, err)))
		return false;
	warn_of_left_out(trace);
	while (!trace->armed && !trace->failed && !trace_is_over(trace))
		trace_wait(trace, -1);
	return !trace->failed || error_set(err, "%s", trace->failure.message);
}

/* Another sonde may have taken a target between our look and our attach, or may be letting it go. A
 * debugger is not waited for. If only an interrupt stands in the way, that becomes the error. */
static bool is_worth_retrying(struct trace *trace, struct error *err)
{
	pid_vec pids = {0};

	if (err->code != EBUSY || trace->launch)
		return false;
	trace_wait(trace, 0);
	bool is_worth = options_find_targets(trace->plan.options, &pids, NULL);

	vec_foreach (pid, &pids)
		is_worth = is_worth && !other_tracer_is_foreign(*pid);
	vec_free(&pids);
	return is_worth &&
	       (!trace->interrupted || error_set(err, "interrupted before the probes were in"));
}

struct trace *trace_start(const struct trace_plan *plan, struct error *err)
{
	struct launch *launch = plan->launch;
	uint64_t deadline_ns = 0;
	unsigned tries = 0;

	if (!launch && plan->options->launch) {
		launch = launch_prepare(plan->options->launch, NULL, err);
		if (!launch)
			return NULL;
	}
	for (struct trace *trace; (trace = trace_create(plan, true, err));) {
		trace->launch = launch;
		bool begun = begin(trace, err);

		say_progress_done();
		if (begun)
			return trace;
		trace_hang_up(trace);
		deadline_ns = deadline_ns ?: clock_now_ns() + RETRY_PATIENCE_NS;
		bool retries = (++tries < TRIES_LEAST || clock_now_ns() < deadline_ns) &&
		               is_worth_retrying(trace, err);

		trace_abandon(trace);
		if (!retries)
			break;
		/* Two commands that each got one of the other's targets must not meet again. */
		usleep((useconds_t)(clock_now_ns() % RETRY_PAUSE_MOST_US));
	}
	launch_free(launch);
	return NULL;
}

int trace_failure_status(const struct error *err)
{
	return err->code < 0 ? -err->code : EXIT_FAILURE;
}

/* ---- Ending ---- */

/* Waits for a launched command, and returns its status. Signals from the terminal reach the command
 * too, so it decides what they mean. A signal that a process sends to us ends the wait, and the
 * command runs on. */
static int await_command(struct trace *trace)
{
	uint64_t began_ns = clock_now_ns();
	int status;

	trace_wait(trace, 0);
	bool must_explain = trace->sent_signal && !trace->plan.quiet;

	trace->sent_signal = 0;
	while (!launch_ended(trace->launch, &status)) {
		if (trace->sent_signal)
			return process_shell_status(W_EXITCODE(0, trace->sent_signal));
		if (must_explain && clock_now_ns() - began_ns >= QUIET_WAIT_MS * NS_PER_MS) {
			say("waiting for %s (pid %d) to end; another signal leaves it running",
			    launch_argv(trace->launch)[0], launch_pid(trace->launch));
			must_explain = false;
		}
		trace_wait(trace, must_explain ? QUIET_WAIT_MS : -1);
	}
	return status;
}

int trace_close(struct trace *trace, int status)
{
	if (trace->daemon && trace->end == TRACE_RUNNING)
		trace_detach(trace, NULL); /* so that we hear of every process to guard */
	if (!trace_hang_up(trace) && trace->end == TRACE_RUNNING)
		status = say_failure(&trace->failure);
	if ((trace->checkpoints && trace->has_last) || trace->is_unrestored)
		status = status ? status : EXIT_FAILURE;
	if (trace->launch) {
		int own = await_command(trace);

		status = status ? status : own;
		launch_free(trace->launch);
	}
	trace_free(trace);
	return status;
}
