/* What the files behind ui/client/trace.h share. */
#pragma once
#include <signal.h>

#include "base/error.h"
#include "daemon/channel.h"
#include "daemon/daemon.h"
#include "daemon/kept_reports.h"
#include "ui/client/trace.h"

struct trace {
	struct trace_plan plan;
	struct channel channel;
	int signal_fd, poll_fd;
	/* The signals that end the trace, and the signal mask from before it. */
	sigset_t signals, old_mask;

	pid_t daemon;        /* that we guard, until we hang up; 0 for a trace that we joined */
	bool is_guest;       /* the daemon is another command's child, and not ours */
	bool daemon_lingers; /* it stays for other commands, or for a thread that cannot be let go
	                      */
	bool is_cut_off;     /* it has closed the connection */
	pid_vec guarded;     /* the processes that may hold probes */
	struct daemon_thread in_process; /* in place of `daemon`, if there is no target */
	struct launch *launch;
	pid_t first_pid;
	struct checkpoints *checkpoints;
	int listener; /* the socket of our background trace, or -1 */

	struct kept_name kept; /* of a background trace that we joined */
	char *analysis;        /* likewise */
	struct report last;    /* the figures, once the daemon has gone */
	bool has_last;
	bool is_unrestored; /* a target was left with its probes in */

	enum trace_end end; /* as the daemon sees it, so never TRACE_INTERRUPTED */
	bool armed, failed, stopped, interrupted;
	int sent_signal;      /* the last that came from a process, and not from the terminal */
	struct error failure; /* if it has failed, or is broken */
	uint64_t began_ns, ended_ns;
	int patience_ms; /* for a reply, or -1 */

	struct message reply; /* to the request that is under way */
};

/* A trace with no connection yet. With take_signals, it blocks those that end it. */
struct trace *trace_create(const struct trace_plan *plan, bool take_signals, struct error *err);
void trace_connect(struct trace *trace, int fd);
void trace_free(struct trace *trace);

/* Frees a trace that did not start, and puts the signal mask back. */
void trace_abandon(struct trace *trace);

/* Hangs up, and waits for the daemon to end unless it stays. If it has died, restores the targets,
 * and returns false with trace->failure. */
bool trace_hang_up(struct trace *trace);

/* Sends what is queued, and returns the result in the reply, as trace_request does. */
json_t *trace_await_result(struct trace *trace, struct buffer *payload, struct error *err);

/* Sets trace->last from what our dead daemon has left, once the targets are restored. */
void trace_salvage(struct trace *trace);

void trace_warn(struct trace *trace, const char *text);
