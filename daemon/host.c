/* The life of the daemon's trace: attaching, arming, the engine's events, and detaching. */
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/mem.h"
#include "daemon/children.h"
#include "daemon/private.h"
#include "daemon/runtimes.h"
#include "tracer/proc/process.h"
#include "tracer/proc/status.h"

struct engine *host_engine(const struct host *host)
{
	return host->engine;
}

bool host_follows(const struct host *host)
{
	return host->plan->engine.follow;
}

bool host_has_several_processes(const struct host *host)
{
	return host->plan->engine.follow || host->plan->pids.count > 1;
}

bool host_launched(const struct host *host)
{
	return host->plan->launch != NULL;
}

bool host_is_under_way(const struct host *host)
{
	return host->phase >= HOST_TRACING;
}

bool host_tracing(const struct host *host)
{
	return host->phase == HOST_LOADING || host->phase == HOST_TRACING;
}

const struct service *host_own_service(const struct host *host)
{
	return host->plan->service;
}

static void visit_block(void *context, const struct engine_block *block)
{
	struct host *host = context;

	TELL_INSTANCES(host, collect, block);
}

void host_collect(struct host *host)
{
	if (host->engine)
		engine_each_block(host->engine, visit_block, host);
	TELL_INSTANCES(host, tick);
}

/* ---- Starting ---- */

static void start_clock(struct host *host)
{
	host->start_ns = clock_now_ns();
	host->run.start_unix_ns = clock_read_ns(CLOCK_REALTIME);
}

static void describe_run(struct host *host)
{
	const struct daemon_plan *plan = host->plan;
	struct buffer command = {0};
	struct utsname system;

	vec_foreach (pid, &plan->pids)
		vec_push(&host->run.pids, *pid);
	for (char *const *word = plan->launch; word && *word; word++)
		buffer_printf(&command, "%s%s", word == plan->launch ? "" : " ", *word);
	host->run.command = plan->launch || !plan->pids.count
	                            ? buffer_take(&command)
	                            : process_command_line(plan->pids.items[0]);
	host->run.host = mem_strdup(uname(&system) == 0 ? system.nodename : "");
	start_clock(host);
}

/* "redis-server (pid 7) and 2 more processes" */
static void name_targets(const struct daemon_plan *plan, struct buffer *out)
{
	size_t more = plan->pids.count - 1;
	char *name = plan->launch ? mem_strdup(basename(plan->launch[0]))
	                          : process_name(plan->pids.items[0]);

	buffer_printf(out, "%s (pid %d)", name, plan->pids.items[0]);
	if (more)
		buffer_printf(out, " and %zu more process%s", more, more == 1 ? "" : "es");
	free(name);
}

static bool announce(struct host *host, struct error *err)
{
	struct buffer text = {0};

	if (!instance_armed(host->instances.items[0], &text, err)) {
		buffer_free(&text);
		return false;
	}
	host->summary = mem_strdup(buffer_text(&text));
	if (host->plan->pids.count) {
		buffer_printf(&text, "%s", text.size ? " in " : "");
		name_targets(host->plan, &text);
	}
	if (!host_launched(host))
		start_clock(host);
	if (host->plan->duration_ns)
		host->deadline_ns = count_add(clock_now_ns(), host->plan->duration_ns);
	host->phase = HOST_TRACING;
	host_save(host);
	host_publish(host, "armed", json_pack("{so}", "text", json_text(buffer_text(&text))), NULL,
	             0);
	buffer_free(&text);
	return true;
}

static bool take_targets(struct host *host, struct error *err)
{
	const struct daemon_plan *plan = host->plan;
	bool has_any = false;
	struct status status;

	for (size_t i = 0; i < plan->pids.count; i++) {
		pid_t pid = plan->pids.items[i];

		if ((host_launched(host) ? engine_adopt : engine_attach)(host->engine, pid, err))
			has_any = true;
		else if (i < plan->pids_given ||
		         status_read_living(status_live_thread(pid), &status))
			return false;
	}
	return has_any;
}

static bool create_engine(struct host *host, struct error *err)
{
	const struct daemon_plan *plan = host->plan;
	struct engine_options options = plan->engine;

	options.progress = host_progress;
	options.may_wait = host_may_wait;
	options.context = host;
	host->engine = engine_create(&options, err);
	if (!host->engine)
		return false;
	host->thread_names = thread_names_create(host->engine);
	host_watch_runtimes(host);
	return true;
}

/* A background trace listens first, since it is of no use without its socket. A foreground trace
 * listens once the processes are its own, and does without a socket if it cannot have one. */
static bool start_on_processes(struct host *host, struct error *err)
{
	const struct daemon_plan *plan = host->plan;

	if (plan->background) {
		host->rendezvous = rendezvous_listen(plan->listener, &plan->pids, err);
		if (!host->rendezvous)
			return false;
	}
	if (!create_engine(host, err))
		return false;
	const struct host_instance *own = instance_open_own(host, plan->service, plan->config, err);

	if (!own || !take_targets(host, err) || !instance_attached(own, err))
		return false;
	if (!plan->background)
		host->rendezvous = rendezvous_listen_in_foreground(&plan->pids);
	if (!host_follows(host))
		instance_open_own(host, &children_service, &plan->pids, err);
	/* The guardian learns of children before they are armed. */
	host_handle_events(host);
	return host_launched(host) || host->phase != HOST_LOADING ||
	       (engine_arm(host->engine, err) && announce(host, err));
}

static bool start_alone(struct host *host, struct error *err)
{
	const struct daemon_plan *plan = host->plan;
	const struct host_instance *own = instance_open_own(host, plan->service, plan->config, err);

	return own && instance_attached(own, err) && announce(host, err);
}

bool host_start(struct host *host, struct error *err)
{
	if (host->phase != HOST_WAITING)
		return error_set(err, "this trace has started already");
	host->phase = HOST_LOADING;
	host_limit_downloads(host);
	describe_run(host);
	if (host->plan->pids.count ? start_on_processes(host, err) : start_alone(host, err))
		return true;
	host_end(host, HOST_DETACHED);
	return false;
}

/* ---- Running ---- */

static void handle_armed(struct host *host)
{
	struct error err;

	if (host->phase != HOST_LOADING || !host_launched(host) || announce(host, &err))
		return;
	host_publish(host, "failed", json_pack("{so}", "text", json_text(err.message)), NULL, 0);
	host_finish(host);
}

static void handle_event(struct host *host, const struct engine_event *event)
{
	switch (event->kind) {
	case ENGINE_ARMED:
		handle_armed(host);
		break;
	case ENGINE_PROCESS_STARTED:
		host_publish(host, "guard", json_pack("{si}", "pid", event->pid), NULL, 0);
		break;
	case ENGINE_PROCESS_ENDED:
		host_publish(host, "release", json_pack("{si}", "pid", event->pid), NULL, 0);
		if (host->run.pids.count && event->pid == host->run.pids.items[0] &&
		    !host->run.exited) {
			host->run.exited = true;
			host->run.exit_status = process_shell_status(event->status);
		}
		break;
	case ENGINE_UNRESTORED:
		host_broadcast(host, "unrestored", NULL);
		break;
	case ENGINE_WARNING:
		host_warn(host, "%s", event->text);
		break;
	case ENGINE_IDLE:
		break;
	}
}

/* True if no process is left. */
static bool drain_events(struct host *host)
{
	struct engine_event event;
	bool idle = false;

	while (host->engine && engine_next_event(host->engine, &event)) {
		handle_event(host, &event);
		idle |= event.kind == ENGINE_IDLE;
	}
	return idle;
}

void host_handle_events(struct host *host)
{
	if (drain_events(host))
		host_end(host, HOST_EXITED);
}

uint64_t host_duration_ns(const struct host *host)
{
	return host->phase >= HOST_DETACHED ? host->run.duration_ns
	                                    : clock_now_ns() - host->start_ns;
}

/* ---- Ending ---- */

static void stop_listening(struct host *host)
{
	rendezvous_close(host->rendezvous);
	host->rendezvous = NULL;
}

void host_end(struct host *host, enum host_phase phase)
{
	bool was_tracing = host->phase == HOST_TRACING;

	if (host->phase >= HOST_DETACHED)
		return;
	/* The next trace of these processes will want the socket's name. */
	if (!host->plan->background)
		stop_listening(host);
	TELL_INSTANCES(host, detaching);
	if (host->engine) {
		thread_names_detaching(host->thread_names);
		engine_detach(host->engine);
		host->lingers = engine_lingers(host->engine);
	}
	host->run.duration_ns = host_duration_ns(host);
	host->phase = phase;
	host->deadline_ns = 0;
	drain_events(host);
	host_collect(host);
	TELL_INSTANCES(host, detached);
	host_warn_of_downloads(host);
	if (was_tracing && host->plan->background)
		host_keep_last_report(host);
	host_broadcast(
	        host, "ended",
	        json_pack("{sbsb}", "exited", phase == HOST_EXITED, "lingers", host->lingers));
}

void host_stop(struct host *host)
{
	host_end(host, HOST_DETACHED);
	stop_listening(host);
	host_publish(host, "stopped", NULL, NULL, 0);
}

static void free_strings(report_strings *strings)
{
	vec_free_with_items(strings);
}

void host_close(struct host *host)
{
	host_end(host, HOST_DETACHED);
	stop_listening(host);
	if (host->lingers)
		daemon_leave_terminal();
	engine_destroy(host->engine);
	instances_free(host);
	vec_free(&host->watches);
	host_unwatch_runtimes();
	thread_names_destroy(host->thread_names);
	free(host->run.command);
	free(host->run.host);
	vec_free(&host->run.pids);
	free(host->summary);
	free_strings(&host->remarks);
	free_strings(&host->warnings);
}
