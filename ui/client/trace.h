/* The command's side of a trace. It forks a daemon, or joins the one that has its targets already,
 * and launches or attaches. Either way it is a guardian: if the daemon dies, it restores its
 * targets and salvages its figures. One trace to a process, on one thread.
 *
 * A command that only prints reports needs trace_run (ui/client/trace_run.h). Others do:
 *
 *     trace = trace_start(&plan, &err);
 *     while (!trace_is_over(trace))
 *             trace_wait(trace, -1);          or poll trace_fd, then trace_wait(trace, 0)
 *     trace_detach(trace, &err);
 *     trace_report(trace, NULL, &report, &err);
 *     return trace_close(trace, status);
 *
 * From trace_start on, SIGINT, SIGTERM, SIGHUP, SIGCHLD and SIGPIPE are blocked; the first three
 * make the trace over. */
#pragma once
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "daemon/kept_reports.h"
#include "ui/client/options.h"

struct buffer;
struct error;
struct launch;
struct report;
struct service;
struct trace;

struct trace_plan {
	/* The trace reads the targets, which may be none, and the options that say how to trace. */
	const struct options *options;

	const struct service *service;
	const void *config; /* for its `open`, in the daemon */

	/* A child from launch_prepare, which the trace takes over, for a caller that needs its pid
	 * early or redirects it. If NULL, options->launch is launched. */
	struct launch *launch;

	bool quiet;          /* no "sonde: tracing" line and no progress */
	bool shows_progress; /* even so */
	bool background;     /* list it for `sonde status`, and keep its last report */

	/* Gets the events that a service publishes. It also gets each warning, as the event
	 * "warning" with a "text", which is then not printed. It may be called during any call in
	 * this header, and must not make one itself. May be NULL. */
	void (*on_event)(void *context, const char *event, const json_t *fields,
	                 const struct buffer *payload);
	void *context;
};

/* Returns once the probes are armed, or a launched command has ended without getting that far.
 * On failure returns NULL and fills err; trace_failure_status then gives the exit status. */
struct trace *trace_start(const struct trace_plan *plan, struct error *err);
int trace_failure_status(const struct error *err);

/* Joins the background trace of timing that has pid as a target, or as a child that it followed.
 * Only on_event and context are read from the plan. Leaving does not end the trace. Fails with
 * err->code ENOENT if there is no such trace. */
struct trace *trace_join(pid_t pid, const struct trace_plan *plan, struct error *err);

/* The same for any analysis, by its service's name. Signals keep their usual effect. */
struct trace *trace_visit(pid_t pid, const char *analysis, struct error *err);

/* These open the kept report of a background trace whose processes have ended: the one of that
 * name, or the newest of that service that has pid. The trace is TRACE_BROKEN. NULL if there is
 * none. */
struct trace *trace_recall(struct kept_name name);
struct trace *trace_recall_newest(pid_t pid, const struct service *service);

/* Removes the kept report of a background trace that is over, once it has been handed out. */
void trace_discard(struct trace *trace);

/* Handles what has happened, after waiting up to timeout_ms (-1: for ever) for something to. */
void trace_wait(struct trace *trace, int timeout_ms);
int trace_fd(const struct trace *trace); /* readable when trace_wait has work */

enum trace_end {
	TRACE_RUNNING,
	TRACE_INTERRUPTED, /* we got a signal; the probes are in until trace_detach */
	TRACE_DETACHED,    /* by -d, a service, a client or a signal to the daemon */
	TRACE_EXITED,      /* no target is left */
	TRACE_BROKEN,      /* the daemon has gone; requests fail, saying so */
};

enum trace_end trace_end(const struct trace *trace);
bool trace_is_over(const struct trace *trace);
bool trace_is_interrupted(const struct trace *trace); /* also if it was over before the signal */
bool trace_is_stopped(const struct trace *trace);     /* a background trace has been told to stop */

const char *trace_failure(const struct trace *trace); /* why it is broken */

/* Sends a request to a service, or to the daemon itself if that is NULL, and waits for the
 * result, which the caller releases. Takes over params, an object or NULL. Appends the reply's
 * bytes to payload unless that is NULL. On failure returns NULL and fills err. */
json_t *trace_request(struct trace *trace, const char *service, const char *op, json_t *params,
                      struct buffer *payload, struct error *err);

/* Like trace_request, for one of the daemon's own operations whose result is not needed. */
bool trace_order(struct trace *trace, const char *op, json_t *params, struct error *err);

/* Opens the trace's shared instance of a service (analyses/list.c), which may be open already. */
bool trace_open_service(struct trace *trace, const char *service, struct error *err);

/* The daemon's answer to "status", or what the kept report says if the daemon has gone. */
json_t *trace_status(struct trace *trace, struct error *err);

/* Whether the daemon has gone but its figures were saved. If so, trace_report and trace_detach
 * still succeed. */
bool trace_has_last(struct trace *trace);

/* Whether the daemon has said that it left a target with its probes in. */
bool trace_is_unrestored(const struct trace *trace);

/* The totals so far, also once the trace is over. Takes over params, as above. */
bool trace_report(struct trace *trace, json_t *params, struct report *report, struct error *err);

/* Takes the trace's probes out, and lets go of the targets that no other command has. Harmless
 * if that is done already. */
bool trace_detach(struct trace *trace, struct error *err);

/* Ends a trace that we started, or leaves one that we joined, and frees it. Waits for a launched
 * command. Returns the status to exit with: `status` if it is not 0, else 1 if our daemon
 * died, else that command's. */
int trace_close(struct trace *trace, int status);
