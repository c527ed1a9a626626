/* Requests to a daemon and events from it. trace_start.c starts and ends a trace of our own. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "analyses/timing/service.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "daemon/checkpoint.h"
#include "daemon/rendezvous.h"
#include "report/report_json.h"
#include "ui/client/other_tracer.h"
#include "ui/client/say.h"
#include "ui/client/trace_private.h"

#define PROGRESS_AFTER_NS (200 * NS_PER_MS)

enum {
	JOIN_PATIENCE_MS = 10000,
	ARMING_GRACE_MS = 500,
};

static void watch_fd(const struct trace *trace, int fd)
{
	epoll_ctl(trace->poll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

static void block_signals(struct trace *trace)
{
	struct sigaction hang_up;

	sigaddset(&trace->signals, SIGINT);
	sigaddset(&trace->signals, SIGTERM);
	sigaction(SIGHUP, NULL, &hang_up);
	if (hang_up.sa_handler != SIG_IGN) /* as under nohup */
		sigaddset(&trace->signals, SIGHUP);

	sigset_t blocked = trace->signals;

	signal(SIGCHLD, SIG_DFL); /* ignoring it would discard our children's statuses */
	sigaddset(&blocked, SIGCHLD);
	trace->signal_fd = signalfd(-1, &blocked, SFD_NONBLOCK | SFD_CLOEXEC);
	watch_fd(trace, trace->signal_fd);
	sigaddset(&blocked, SIGPIPE);
	sigprocmask(SIG_BLOCK, &blocked, NULL);
}

struct trace *trace_create(const struct trace_plan *plan, bool take_signals, struct error *err)
{
	struct trace *trace = mem_zalloc(sizeof(*trace));

	trace->plan = *plan;
	trace->channel.fd = trace->signal_fd = trace->listener = trace->patience_ms = -1;
	trace->began_ns = clock_now_ns();
	trace->poll_fd = epoll_create1(EPOLL_CLOEXEC);
	sigemptyset(&trace->signals);
	sigprocmask(SIG_BLOCK, NULL, &trace->old_mask);
	if (take_signals)
		block_signals(trace);
	if (trace->poll_fd >= 0 && (trace->signal_fd >= 0 || !take_signals))
		return trace;
	error_set_errno(err, errno, "cannot start a trace");
	trace_abandon(trace);
	return NULL;
}

void trace_connect(struct trace *trace, int fd)
{
	trace->channel = (struct channel){.fd = fd, .limit = CHANNEL_REPLY_MAX};
	watch_fd(trace, fd);
}

void trace_free(struct trace *trace)
{
	channel_close(&trace->channel);
	message_free(&trace->reply);
	if (trace->signal_fd >= 0)
		close(trace->signal_fd);
	if (trace->poll_fd >= 0)
		close(trace->poll_fd);
	if (trace->listener >= 0)
		close(trace->listener);
	checkpoints_close(trace->checkpoints);
	report_free(&trace->last);
	vec_free(&trace->guarded);
	vec_free(&trace->in_process.plan.pids);
	free(trace->analysis);
	free(trace);
}

void trace_abandon(struct trace *trace)
{
	sigprocmask(SIG_SETMASK, &trace->old_mask, NULL);
	trace_free(trace);
}

/* ---- Events ---- */

static void pass_on(struct trace *trace, const char *event, const json_t *fields,
                    const struct buffer *payload)
{
	if (trace->plan.on_event)
		trace->plan.on_event(trace->plan.context, event, fields, payload);
}

void trace_warn(struct trace *trace, const char *text)
{
	json_t *fields = json_pack("{so}", "text", json_text(text));

	if (!trace->plan.on_event)
		say("%s", text);
	pass_on(trace, "warning", fields, &(struct buffer){0});
	json_decref(fields);
}

static json_int_t number_in(const json_t *fields, const char *key)
{
	return json_integer_value(json_object_get(fields, key));
}

static void set_guard(struct trace *trace, pid_t pid, bool guard)
{
	for (size_t i = trace->guarded.count; i-- > 0;)
		if (trace->guarded.items[i] == pid)
			vec_swap_remove(&trace->guarded, i);
	if (guard)
		vec_push(&trace->guarded, pid);
}

static void show_progress(const struct trace *trace, const json_t *fields)
{
	if ((!trace->plan.quiet || trace->plan.shows_progress) && !trace->armed &&
	    clock_now_ns() - trace->began_ns >= PROGRESS_AFTER_NS)
		say_progress("arming %s of %s functions",
		             text_count((uint64_t)number_in(fields, "done")).text,
		             text_count((uint64_t)number_in(fields, "total")).text);
}

static void handle_event(struct trace *trace, const char *event, const struct message *message)
{
	const json_t *fields = json_object_get(message->body, "fields");
	const char *text = message_text(fields, "text");

	if (strcmp(event, "guard") == 0 || strcmp(event, "release") == 0) {
		set_guard(trace, (pid_t)number_in(fields, "pid"), strcmp(event, "guard") == 0);
	} else if (strcmp(event, "progress") == 0) {
		show_progress(trace, fields);
	} else if (strcmp(event, "armed") == 0) {
		trace->armed = true;
		if (!trace->plan.quiet)
			say("tracing %s", text);
	} else if (strcmp(event, "failed") == 0) {
		trace->failed = true;
		error_set(&trace->failure, "%s", text);
	} else if (strcmp(event, "ended") == 0) {
		bool exited = json_is_true(json_object_get(fields, "exited"));

		trace->end = exited ? TRACE_EXITED : TRACE_DETACHED;
		trace->ended_ns = clock_now_ns();
		trace->daemon_lingers = json_is_true(json_object_get(fields, "lingers"));
		trace->guarded.count = 0;
	} else if (strcmp(event, "unrestored") == 0) {
		trace->is_unrestored = true;
	} else if (strcmp(event, "stopped") == 0) {
		trace->stopped = true;
	} else if (strcmp(event, "warning") == 0) {
		trace_warn(trace, text);
	} else {
		pass_on(trace, event, fields, &message->payload);
	}
}

static void lose_daemon(struct trace *trace, const struct error *why)
{
	trace->is_cut_off = !why;
	if (trace_hang_up(trace))
		error_set(&trace->failure, "the trace was stopped, or its daemon has died");
	else
		trace_salvage(trace);
	/* Clients that connected after the daemon's death wait until this socket is closed. They
	 * then look for the kept report, which has been written by now. */
	if (trace->listener >= 0)
		close(trace->listener);
	trace->listener = -1;
	if (why)
		error_set(&trace->failure, "cannot talk to the trace's daemon: %s", why->message);
	trace->end = TRACE_BROKEN;
	if (trace->has_last)
		trace_warn(trace, trace->failure.message);
}

static void receive(struct trace *trace)
{
	bool open = channel_fill(&trace->channel);
	enum channel_result result;
	struct message message;
	struct error why;

	while ((result = channel_take(&trace->channel, &message, &why)) == CHANNEL_MESSAGE) {
		const char *event = message_text(message.body, "event");

		if (*event) {
			handle_event(trace, event, &message);
			message_free(&message);
		} else {
			message_free(&trace->reply);
			trace->reply = message;
		}
	}
	if (result == CHANNEL_BAD || !open)
		lose_daemon(trace, result == CHANNEL_BAD ? &why : NULL);
}

static void read_signals(struct trace *trace)
{
	struct signalfd_siginfo info;

	while (read(trace->signal_fd, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo == SIGCHLD)
			continue;
		trace->interrupted = true;
		if (info.ssi_code != SI_KERNEL)
			trace->sent_signal = (int)info.ssi_signo;
	}
}

void trace_wait(struct trace *trace, int timeout_ms)
{
	struct channel *channel = &trace->channel;
	struct pollfd fds[] = {
	        {.fd = channel->fd, .events = channel_unsent(channel) ? POLLIN | POLLOUT : POLLIN},
	        {.fd = trace->signal_fd, .events = POLLIN},
	};

	if (poll(fds, ARRAY_SIZE(fds), timeout_ms) <= 0)
		return;
	if (fds[1].revents)
		read_signals(trace);
	if (fds[0].revents & POLLOUT)
		channel_flush(channel);
	if (fds[0].revents & ~POLLOUT)
		receive(trace);
}

int trace_fd(const struct trace *trace)
{
	return trace->poll_fd;
}

enum trace_end trace_end(const struct trace *trace)
{
	return trace->end == TRACE_RUNNING && trace->interrupted ? TRACE_INTERRUPTED : trace->end;
}

bool trace_is_over(const struct trace *trace)
{
	return trace_end(trace) != TRACE_RUNNING;
}

bool trace_is_interrupted(const struct trace *trace)
{
	return trace->interrupted;
}

bool trace_is_unrestored(const struct trace *trace)
{
	return trace->is_unrestored;
}

bool trace_is_stopped(const struct trace *trace)
{
	return trace->stopped || trace->end == TRACE_BROKEN;
}

const char *trace_failure(const struct trace *trace)
{
	return trace->failure.message;
}

/* ---- Requests ---- */

static bool is_hurried(const struct trace *trace)
{
	return trace->interrupted && !trace->armed &&
	       (trace->checkpoints || trace->in_process.plan.in_kernel) &&
	       trace->end == TRACE_RUNNING;
}

/* A daemon that is arming reads no requests. After a Ctrl-C it gets a moment to finish, so that
 * there is still a report. Then our own gets SIGTERM, which it does look for. Another command's,
 * or one that is a thread of ours, sees us hang up. */
static bool await_reply(struct trace *trace, struct error *err)
{
	uint64_t asked_ns = clock_now_ns();

	channel_flush(&trace->channel);
	while (!trace->reply.body && trace->end != TRACE_BROKEN) {
		if (is_hurried(trace) && clock_now_ns() - asked_ns >= ARMING_GRACE_MS * NS_PER_MS) {
			if (trace->is_guest || trace->in_process.is_running)
				return error_set(err, "interrupted before the probes were in");
			kill(trace->daemon, SIGTERM);
		}
		trace_wait(trace, is_hurried(trace) ? ARMING_GRACE_MS : trace->patience_ms);
		if (!trace->reply.body && trace->patience_ms >= 0 &&
		    clock_now_ns() - asked_ns >= (uint64_t)trace->patience_ms * NS_PER_MS)
			return error_set(err, "the trace's daemon does not answer; if it was "
			                      "suspended, send it SIGCONT");
	}
	return trace->reply.body || error_set(err, "%s", trace->failure.message);
}

json_t *trace_await_result(struct trace *trace, struct buffer *payload, struct error *err)
{
	struct message *reply = &trace->reply;

	message_free(reply);
	if (!await_reply(trace, err))
		return NULL;
	json_t *result = json_incref(json_object_get(reply->body, "result"));

	if (!result) {
		error_set(err, "%s", message_text(reply->body, "error"));
		if (err && number_in(reply->body, "code") == EBUSY)
			err->code = EBUSY;
	} else if (payload && !payload->data) {
		*payload = reply->payload;
		reply->payload = (struct buffer){0};
	} else if (payload && reply->payload.size) {
		buffer_add(payload, reply->payload.data, reply->payload.size);
	}
	message_free(reply);
	return result;
}

json_t *trace_request(struct trace *trace, const char *service, const char *op, json_t *params,
                      struct buffer *payload, struct error *err)
{
	if (trace->end == TRACE_BROKEN) {
		json_decref(params);
		error_set(err, "%s", trace->failure.message);
		return NULL;
	}
	channel_put(&trace->channel,
	            json_pack("{ssss*so*}", "op", op, "service", service, "params", params), NULL,
	            0);
	return trace_await_result(trace, payload, err);
}

bool trace_order(struct trace *trace, const char *op, json_t *params, struct error *err)
{
	json_t *result = trace_request(trace, NULL, op, params, NULL, err);
	bool done = result;

	json_decref(result);
	return done;
}

bool trace_open_service(struct trace *trace, const char *service, struct error *err)
{
	return trace_order(trace, "open", json_pack("{ss}", "service", service), err);
}

bool trace_report(struct trace *trace, json_t *params, struct report *report, struct error *err)
{
	struct buffer text = {0};
	json_t *result = trace_request(trace, NULL, "report", params, &text, err);

	*report = (struct report){0};
	if (!result && trace_has_last(trace)) {
		report_copy(report, &trace->last);
		return true;
	}
	bool ok = result && report_from_json(buffer_text(&text), text.size, report, err);

	json_decref(result);
	buffer_free(&text);
	return ok;
}

bool trace_detach(struct trace *trace, struct error *err)
{
	return trace_order(trace, "detach", NULL, err) || trace_has_last(trace);
}

/* ---- Joining ---- */

/* If `child` is not 0, the trace must have followed that process. */
static bool greet(struct trace *trace, pid_t child, struct error *err)
{
	trace->patience_ms = JOIN_PATIENCE_MS;
	json_t *status = trace_request(trace, NULL, "status", json_pack("{si}", "process", child),
	                               NULL, err);

	trace->patience_ms = -1;
	if (json_is_false(json_object_get(status, "has_process")) ||
	    (!status && trace->end == TRACE_BROKEN))
		err->code = ENOENT;
	if (!status || json_is_false(json_object_get(status, "has_process"))) {
		json_decref(status);
		return false;
	}
	const char *state = message_text(status, "state");

	trace->armed = true;
	trace->kept = kept_name_in(status);
	if (strcmp(state, "tracing") != 0)
		trace->end = strcmp(state, "exited") == 0 ? TRACE_EXITED : TRACE_DETACHED;
	json_decref(status);
	return true;
}

/* Takes over the connection, which may be -1. */
static struct trace *join_over(int fd, pid_t child, const char *analysis,
                               const struct trace_plan *plan, struct error *err)
{
	struct trace *trace =
	        fd < 0 ? NULL : trace_create(plan ? plan : &(struct trace_plan){0}, plan, err);

	if (!trace) {
		if (fd >= 0)
			close(fd);
		return NULL;
	}
	trace->analysis = mem_strdup(analysis);
	trace_connect(trace, fd);
	if (greet(trace, child, err))
		return trace;
	trace_abandon(trace);
	return NULL;
}

/* A child has no socket under its own pid, so each trace in the daemon that has it is asked. */
static struct trace *join_by_child(pid_t child, const char *analysis, const struct trace_plan *plan)
{
	pid_t daemon = other_tracer_of(child);
	rendezvous_name_vec names = {0};
	struct trace *trace = NULL;
	struct error err;

	if (daemon)
		rendezvous_list(&names, &err);
	for (size_t i = 0; !trace && i < names.count; i++) {
		if (strcmp(names.items[i].analysis, analysis) != 0)
			continue;
		int fd = rendezvous_connect(names.items[i].pid, analysis, &err);

		if (fd >= 0 && rendezvous_peer(fd) != daemon)
			close(fd);
		else
			trace = join_over(fd, child, analysis, plan, &err);
	}
	vec_free(&names);
	return trace;
}

static struct trace *join(pid_t pid, const char *analysis, const struct trace_plan *plan,
                          struct error *err)
{
	int fd = rendezvous_connect(pid, analysis, err);

	if (fd >= 0 || err->code != ENOENT)
		return join_over(fd, 0, analysis, plan, err);
	return join_by_child(pid, analysis, plan);
}

struct trace *trace_join(pid_t pid, const struct trace_plan *plan, struct error *err)
{
	return join(pid, time_service.name, plan, err);
}

struct trace *trace_visit(pid_t pid, const char *analysis, struct error *err)
{
	return join(pid, analysis, NULL, err);
}
