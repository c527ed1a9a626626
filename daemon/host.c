/* The life of the daemon's trace, and of the services that it hosts. */
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/mem.h"
#include "daemon/children.h"
#include "daemon/patience.h"
#include "daemon/private.h"
#include "tracer/proc/process.h"
#include "tracer/proc/status.h"

struct engine *host_engine(const struct host *host)
{
	return host->engine;
}

bool host_follows(const struct host *host)
{
	return host->plan->follow;
}

bool host_has_several_processes(const struct host *host)
{
	return host->plan->follow || host->plan->pids.count > 1;
}

bool host_launched(const struct host *host)
{
	return host->plan->launch != NULL;
}

bool host_tracing(const struct host *host)
{
	return host->engine && host->phase < HOST_DETACHED;
}

struct hosted *host_find(const struct host *host, const char *name)
{
	vec_foreach (hosted, &host->services)
		if (strcmp(hosted->service->name, name) == 0)
			return hosted;
	return NULL;
}

void *host_service(const struct host *host, const char *name)
{
	const struct hosted *hosted = host_find(host, name);

	return hosted && hosted_is_active(hosted) ? hosted->state : NULL;
}

/* Makes one of the calls in struct service, on each service that has it. */
#define TELL_SERVICES(host, call, ...)                                                             \
	vec_foreach (hosted, &(host)->services)                                                    \
		if (hosted->service->call && hosted_is_active(hosted))                             \
	hosted->service->call(hosted->state, ##__VA_ARGS__)

static void visit_block(void *context, const struct engine_block *block)
{
	struct host *host = context;

	TELL_SERVICES(host, collect, block);
}

void host_collect(struct host *host)
{
	engine_each_block(host->engine, visit_block, host);
	TELL_SERVICES(host, tick);
}

/* ---- Starting ---- */

static struct hosted *open_service(struct host *host, const struct service *service,
                                   const void *config, struct error *err)
{
	void *state = service->open(host, config, err);

	if (!state)
		return NULL;
	vec_push(&host->services, (struct hosted){.service = service, .state = state});
	return vec_last(&host->services);
}

static bool tell_attached(const struct hosted *hosted, struct error *err)
{
	return !hosted->service->attached || hosted->service->attached(hosted->state, err);
}

static bool tell_armed(const struct hosted *hosted, struct buffer *summary, struct error *err)
{
	return !hosted->service->armed || hosted->service->armed(hosted->state, summary, err);
}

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

	if (!tell_armed(&host->services.items[0], &text, err)) {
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
	bool has_any = !plan->pids.count;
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

bool host_start(struct host *host, struct error *err)
{
	const struct daemon_plan *plan = host->plan;
	const struct engine_options options = {.follow = plan->follow,
	                                       .trap_only = plan->trap_only,
	                                       .no_agent = plan->no_agent,
	                                       .trust_seccomp = plan->trust_seccomp,
	                                       .progress = host_progress,
	                                       .may_wait = host_may_wait,
	                                       .context = host};

	if (host->phase != HOST_WAITING)
		return error_set(err, "this trace has started already");
	host->phase = HOST_LOADING;
	host_limit_downloads(host);
	describe_run(host);
	if (plan->background)
		host->rendezvous = rendezvous_listen(plan->listener, &plan->pids, err);
	if (host->rendezvous || !plan->background)
		host->engine = engine_create(&options, err);
	if (host->engine)
		host->thread_names = thread_names_create(host->engine);

	const struct hosted *first =
	        host->engine ? open_service(host, plan->service, plan->config, err) : NULL;

	if (first && take_targets(host, err) && tell_attached(first, err)) {
		if (!plan->follow && plan->pids.count)
			open_service(host, &children_service, &plan->pids, err);
		/* The guardian learns of children before they are armed. */
		host_handle_events(host);
		if (host_launched(host) || host->phase != HOST_LOADING ||
		    (engine_arm(host->engine, err) && announce(host, err)))
			return true;
	}
	host_end(host, HOST_DETACHED);
	return false;
}

static void add_opener(struct hosted *hosted, uint64_t client)
{
	vec_remove_value(&hosted->openers, client);
	vec_push(&hosted->openers, client);
}

bool host_open_service(struct host *host, const char *name, struct error *err)
{
	const struct service *service = service_find(name);
	struct hosted *hosted = host_find(host, name);
	struct buffer summary = {0};

	if (hosted && hosted->failed)
		return error_set(err, "'%s' could not start in this trace", name);
	if (hosted && !hosted->is_resting) {
		add_opener(hosted, host->asker);
		return true;
	}
	if (!service)
		return error_set(err, "there is no service '%s'", name);
	if (!host->engine)
		return error_set(err, "this trace has not started");
	hosted = hosted ? hosted : open_service(host, service, NULL, err);
	if (!hosted)
		return false;
	hosted->is_resting = false;
	add_opener(hosted, host->asker);
	if (!host_tracing(host)) {
		if (service->detached)
			service->detached(hosted->state);
		return true;
	}
	hosted->failed = !tell_attached(hosted, err) || !engine_arm(host->engine, err) ||
	                 !tell_armed(hosted, &summary, err);
	buffer_free(&summary);
	if (hosted->failed && service->detaching)
		service->detaching(hosted->state);
	if (hosted->failed && service->rest)
		service->rest(hosted->state);
	return !hosted->failed;
}

void host_client_left(struct host *host, uint64_t client)
{
	if (!host_tracing(host))
		return;
	TELL_SERVICES(host, client_left, client);
	/* The first service is the trace's own. */
	for (size_t i = 1; i < host->services.count; i++) {
		struct hosted *hosted = &host->services.items[i];

		vec_remove_value(&hosted->openers, client);
		if (hosted->openers.count || !hosted_is_active(hosted) || !hosted->service->rest)
			continue;
		hosted->is_resting = true;
		hosted->service->rest(hosted->state);
		host_save_soon(host);
	}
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

void host_report(struct host *host, const json_t *params, struct report *report)
{
	if (host_tracing(host))
		host_collect(host);
	host_describe(host, report);
	TELL_SERVICES(host, report, params, report);
	host_name_threads(host, report);
}

void host_describe(struct host *host, struct report *report)
{
	report->kind = host->plan->service->kind;
	report->run = host->run;
	report->run.command = mem_strdup(host->run.command);
	report->run.host = mem_strdup(host->run.host);
	report->run.pids = (report_ids){0};
	vec_foreach (pid, &host->run.pids)
		vec_push(&report->run.pids, *pid);
	report->run.duration_ns = host_duration_ns(host);
	pthread_mutex_lock(&host->lock);
	vec_foreach (warning, &host->warnings)
		report_add_string(&report->warnings, "%s", *warning);
	pthread_mutex_unlock(&host->lock);
}

void host_name_threads(struct host *host, struct report *report)
{
	thread_names_report(host->thread_names, report);
}

/* ---- Ending ---- */

void host_end(struct host *host, enum host_phase phase)
{
	bool was_tracing = host->phase == HOST_TRACING;

	if (host->phase >= HOST_DETACHED)
		return;
	if (host->engine) {
		TELL_SERVICES(host, detaching);
		thread_names_detaching(host->thread_names);
		engine_detach(host->engine);
		host->lingers = engine_lingers(host->engine);
	}
	host->run.duration_ns = host_duration_ns(host);
	host->phase = phase;
	host->deadline_ns = 0;
	if (host->engine) {
		drain_events(host);
		host_collect(host);
		TELL_SERVICES(host, detached);
		host_warn_of_downloads(host);
	}
	if (was_tracing && host->plan->background)
		host_keep_last_report(host);
	host_broadcast(
	        host, "ended",
	        json_pack("{sbsb}", "exited", phase == HOST_EXITED, "lingers", host->lingers));
}

void host_stop(struct host *host)
{
	host_end(host, HOST_DETACHED);
	rendezvous_close(host->rendezvous);
	host->rendezvous = NULL;
	host_publish(host, "stopped", NULL, NULL, 0);
}

static void free_strings(report_strings *strings)
{
	vec_foreach (text, strings)
		free(*text);
	vec_free(strings);
}

void host_close(struct host *host)
{
	host_end(host, HOST_DETACHED);
	rendezvous_close(host->rendezvous);
	if (host->lingers)
		daemon_leave_terminal();
	engine_destroy(host->engine);
	while (host->services.count) {
		struct hosted hosted = host->services.items[--host->services.count];

		hosted.service->close(hosted.state);
		vec_free(&hosted.openers);
	}
	vec_free(&host->services);
	vec_free(&host->watches);
	thread_names_destroy(host->thread_names);
	free(host->run.command);
	free(host->run.host);
	vec_free(&host->run.pids);
	free(host->summary);
	free_strings(&host->remarks);
	free_strings(&host->warnings);
}
