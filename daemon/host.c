/* The life of one command's trace: joining, attaching, arming, the engine's events, and detaching.
 */
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/mem.h"
#include "daemon/checkpoint.h"
#include "daemon/children.h"
#include "daemon/guests.h"
#include "daemon/private.h"
#include "tracer/proc/process.h"
#include "tracer/proc/status.h"

enum {
	TRACES_MAX = 32
};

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
	return host->plan->engine.follow || host->plan->pids.count > 1 || host->plan->is_system;
}

bool host_launched(const struct host *host)
{
	return host->plan->launch != NULL;
}

char *const *host_command(const struct host *host)
{
	return host->plan->launch;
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
	const struct daemon *daemon = context;

	vec_foreach (host, &daemon->hosts)
		if (!(*host)->has_left)
			TELL_INSTANCES(*host, collect, block);
}

/* An ended thread's block is shown only once, so every trace gets each round's blocks. */
void host_collect(struct host *host)
{
	if (host->engine)
		engine_each_block(host->engine, visit_block, host->daemon);
	TELL_INSTANCES(host, tick);
}

/* ---- Joining ---- */

void host_open(struct daemon *daemon, const struct daemon_plan *plan, int fd)
{
	struct host *host = mem_zalloc(sizeof(*host));

	host->daemon = daemon;
	host->plan = plan;
	host->listener = plan ? plan->listener : -1;
	host->first_target_fd = -1;
	host->command.channel =
	        (struct channel){.fd = fd,
	                         .limit = plan ? CHANNEL_REQUEST_MAX : CHANNEL_JOIN_MAX,
	                         .takes_descriptors = !plan};
	pthread_mutex_init(&host->lock, NULL);
	pthread_mutex_lock(&daemon->lock);
	vec_push(&daemon->hosts, host);
	pthread_mutex_unlock(&daemon->lock);
}

static size_t count_traces(const struct daemon *daemon)
{
	size_t count = 0;

	vec_foreach (host, &daemon->hosts)
		count += (*host)->plan != NULL;
	return count;
}

json_t *host_admit(struct host *host, const struct message *message)
{
	struct channel *channel = &host->command.channel;
	struct error err;

	if (count_traces(host->daemon) == TRACES_MAX)
		error_set(&err, "%d commands share that daemon already; end one of them first",
		          TRACES_MAX);
	else
		host->guest =
		        guest_read(host->daemon->first_plan->services, message, channel, &err);
	if (!host->guest)
		return host_refusal(&err);
	host->plan = &host->guest->plan;
	host->listener = host->plan->listener;
	channel->limit = CHANNEL_REQUEST_MAX;
	return json_pack("{s{}}", "result");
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
	/* The report that is kept after the command's end must still be found by --system. */
	if (plan->is_system && plan->background && plan->pids.count)
		vec_push(&host->run.pids, SYSTEM_TRACE_PID);
	for (char *const *word = plan->launch; word && *word; word++)
		buffer_printf(&command, "%s%s", word == plan->launch ? "" : " ", *word);
	if (plan->is_system && !plan->pids.count)
		buffer_printf(&command, REPORT_WHOLE_SYSTEM);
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
	if (host->plan->is_system) {
		buffer_printf(&text, "%sthe whole system", text.size ? " in " : "");
	} else if (host->plan->pids.count) {
		buffer_printf(&text, "%s", text.size ? " in " : "");
		name_targets(host->plan, &text);
	}
	if (host_is_shared(host))
		buffer_printf(&text, ", beside another sonde command");
	if (!host_launched(host) || !host->engine)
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

/* A background trace listens first, since it is of no use without its socket. */
static bool start_listening(struct host *host, struct error *err)
{
	const struct daemon_plan *plan = host->plan;

	if (!plan->background)
		return true;
	const pid_vec system = {&(pid_t){SYSTEM_TRACE_PID}, 1, 1};

	host->rendezvous = rendezvous_listen(
	        host->listener, plan->is_system ? &system : &plan->pids, plan->service->name, err);
	host->listener = -1;
	return host->rendezvous;
}

static bool start_on_processes(struct host *host, struct error *err)
{
	const struct daemon_plan *plan = host->plan;

	if (!daemon_open_view(host, err))
		return false;
	host->thread_names = thread_names_create(host->engine);
	const struct host_instance *own = instance_open_own(host, plan->service, plan->config, err);

	if (!own || !take_targets(host, err) || !instance_attached(own, err))
		return false;
	if (!host_follows(host))
		instance_open_own(host, &children_service, &plan->pids, err);
	/* The guardian learns of children before they are armed. */
	daemon_take_events(host->daemon);
	if (host->is_idle)
		host_end(host, HOST_EXITED);
	return host_launched(host) || host->phase != HOST_LOADING ||
	       (engine_arm(host->engine, err) && announce(host, err));
}

static bool start_alone(struct host *host, struct error *err)
{
	const struct daemon_plan *plan = host->plan;

	if (plan->in_kernel && !host_watch_targets(host, err))
		return false;
	const struct host_instance *own = instance_open_own(host, plan->service, plan->config, err);

	return own && instance_attached(own, err) && announce(host, err);
}

bool host_start(struct host *host, struct error *err)
{
	if (host->phase != HOST_WAITING)
		return error_set(err, "this trace has started already");
	host->phase = HOST_LOADING;
	daemon_limit_downloads(host->daemon);
	describe_run(host);
	bool attaches = host->plan->pids.count && !host->plan->in_kernel;

	if (start_listening(host, err) && (attaches ? start_on_processes : start_alone)(host, err))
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

void host_handle_event(struct host *host, const struct engine_event *event)
{
	switch (event->kind) {
	case ENGINE_ARMED:
		handle_armed(host);
		break;
	case ENGINE_PROCESS_STARTED:
		map_put(&host->processes, (uint64_t)event->pid, host);
		host_publish(host, "guard", json_pack("{si}", "pid", event->pid), NULL, 0);
		break;
	case ENGINE_PROCESS_ENDED:
		map_remove(&host->processes, (uint64_t)event->pid);
		host_publish(host, "release", json_pack("{si}", "pid", event->pid), NULL, 0);
		if (host->run.pids.count && event->pid == host->run.pids.items[0] &&
		    !host->run.exited) {
			host->run.exited = true;
			host->run.exit_status = process_shell_status(event->status);
		}
		break;
	case ENGINE_THREADS_ENDED:
		if (host_tracing(host))
			engine_each_block(host->engine, visit_block, host->daemon);
		break;
	case ENGINE_UNRESTORED:
		host_broadcast(host, "unrestored", NULL);
		break;
	case ENGINE_WARNING:
		host_warn(host, "%s", event->text);
		break;
	case ENGINE_IDLE:
		host->is_idle = true;
		daemon_wake(host->daemon);
		break;
	}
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
	struct daemon *daemon = host->daemon;
	bool was_tracing = host->phase == HOST_TRACING;

	if (host->phase >= HOST_DETACHED)
		return;
	/* The kernel engine stops counting at once, and then takes long to remove its probes. */
	host->run.duration_ns = host_duration_ns(host);
	TELL_INSTANCES(host, detaching);
	if (host->engine) {
		thread_names_detaching(host->thread_names);
		daemon_leave(host);
		host->run.duration_ns = host_duration_ns(host);
	}
	host->phase = phase;
	host->deadline_ns = 0;
	daemon_take_events(daemon);
	host_collect(host);
	pthread_mutex_lock(&daemon->lock);
	host->has_left = host_is_shared(host);
	pthread_mutex_unlock(&daemon->lock);
	TELL_INSTANCES(host, detached);
	host_warn_of_downloads(host);
	if (was_tracing && host->plan->background)
		host_keep_last_report(host);
	host_broadcast(host, "ended",
	               json_pack("{sbsb}", "exited", phase == HOST_EXITED, "lingers",
	                         daemon->lingers || count_traces(daemon) > 1));
}

void host_stop(struct host *host)
{
	host_end(host, HOST_DETACHED);
	stop_listening(host);
	host_publish(host, "stopped", NULL, NULL, 0);
}

void host_close(struct host *host)
{
	struct daemon *daemon = host->daemon;

	if (host->plan)
		host_end(host, HOST_DETACHED);
	stop_listening(host);
	pthread_mutex_lock(&daemon->lock);
	vec_remove_value(&daemon->hosts, host);
	pthread_mutex_unlock(&daemon->lock);
	if (host->plan == daemon->first_plan && (daemon->lingers || count_traces(daemon)))
		daemon_leave_first_command(daemon);
	engine_close_view(host->engine);
	instances_free(host);
	host_close_kernel(host);
	thread_names_destroy(host->thread_names);
	daemon_reuse_memory(daemon);
	clients_close(host);
	if (host->plan)
		checkpoints_close(host->plan->checkpoints);
	if (host->listener >= 0)
		close(host->listener);
	guest_free(host->guest);
	map_free(&host->processes);
	free(host->run.command);
	free(host->run.host);
	vec_free(&host->run.pids);
	free(host->summary);
	vec_free_with_items(&host->remarks);
	vec_free_with_items(&host->warnings);
	pthread_mutex_destroy(&host->lock);
	free(host);
}
