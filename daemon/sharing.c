/* The engine that the traces of a daemon share: creating it, telling each trace its part of what
 * happens, and detaching it once the last has left. */
#include <errno.h>

#include "base/error.h"
#include "daemon/private.h"
#include "stacks/runtimes.h"

static bool hears_engine(const struct host *host)
{
	return host->engine && !host->has_left;
}

bool host_is_shared(const struct host *host)
{
	vec_foreach (other, &host->daemon->hosts)
		if (*other != host && (*other)->engine && host_tracing(*other))
			return true;
	return false;
}

/* ---- From the engine's threads ---- */

static void on_progress(void *context, size_t done, size_t total)
{
	struct daemon *daemon = context;

	pthread_mutex_lock(&daemon->lock);
	vec_foreach (host, &daemon->hosts)
		if ((*host)->phase == HOST_LOADING)
			host_progress(*host, done, total);
	pthread_mutex_unlock(&daemon->lock);
}

/* A runtime says each thing only once, so it is kept for the traces that come later. */
static void warn_of_runtime(void *context, const char *sentence)
{
	struct daemon *daemon = context;

	pthread_mutex_lock(&daemon->lock);
	report_add_string(&daemon->warnings, "%s", sentence);
	vec_foreach (host, &daemon->hosts)
		if (hears_engine(*host))
			host_warn(*host, "%s", sentence);
	pthread_mutex_unlock(&daemon->lock);
}

/* A process that has ended is remembered, since its last stacks have yet to be unwound. */
static void forget_old_runtime(void *context, struct tracee *tracee, enum life_event event,
                               long detail)
{
	(void)context, (void)detail;
	if (event == LIFE_EXECUTED ||
	    (event == LIFE_THREAD_STARTED && tracee_tid(tracee) == tracee_pid(tracee)))
		runtimes_forget(tracee_pid(tracee));
}

/* ---- Coming and going ---- */

/* The door opens before the first attach, so that a command which sees this daemon as a tracer
 * finds it. The daemon does without a door if it cannot have one. */
static bool create_engine(struct daemon *daemon, struct error *err)
{
	daemon->engine = engine_create(&(struct engine_options){.progress = on_progress,
	                                                        .may_wait = daemon_may_wait,
	                                                        .context = daemon},
	                               err);
	if (!daemon->engine)
		return false;
	runtimes_set_listener(warn_of_runtime, daemon);
	engine_add_analysis(daemon->engine, &(struct analysis){.life = forget_old_runtime});
	daemon->door = rendezvous_open_door();
	return true;
}

bool daemon_open_view(struct host *host, struct error *err)
{
	struct daemon *daemon = host->daemon;
	struct engine_options options = host->plan->engine;

	if (daemon->is_detached)
		return error_set_errno(err, EBUSY, "the daemon is ending");
	if (!daemon->engine && !create_engine(daemon, err))
		return false;
	daemon_take_events(daemon);
	if (daemon->has_stale_probes)
		daemon_remove_stale_probes(daemon, NULL);
	options.may_wait = host_may_wait;
	options.context = host;
	struct engine *view = engine_open_view(daemon->engine, &options);

	pthread_mutex_lock(&daemon->lock);
	host->engine = view;
	vec_foreach (warning, &daemon->warnings)
		host_warn(host, "%s", *warning);
	pthread_mutex_unlock(&daemon->lock);
	return true;
}

void daemon_leave(struct host *host)
{
	struct daemon *daemon = host->daemon;

	if (host_is_shared(host)) {
		daemon->has_stale_probes |= !engine_leave(host->engine);
		return;
	}
	engine_detach(daemon->engine);
	daemon->is_detached = true;
	daemon->lingers = engine_lingers(daemon->engine);
	rendezvous_close(daemon->door);
	daemon->door = NULL;
}

void daemon_reuse_memory(struct daemon *daemon)
{
	if (daemon->engine && !daemon->has_stale_probes && !daemon->is_detached)
		engine_reuse_memory(daemon->engine);
}

bool daemon_remove_stale_probes(struct daemon *daemon, struct error *err)
{
	bool ok = engine_arm(daemon->engine, err);

	daemon->has_stale_probes = !ok || engine_has_put_off_arming(daemon->engine);
	daemon_reuse_memory(daemon);
	return ok;
}

/* ---- Events ---- */

/* The views that an event concerns. One about a process that no trace has is for the trace that is
 * attaching, if one is, and otherwise for all. */
static uint64_t views_for(const struct daemon *daemon, const struct engine_event *event)
{
	uint64_t holding = 0, attaching = 0;

	vec_foreach (each, &daemon->hosts) {
		const struct host *host = *each;

		if (hears_engine(host) && map_get(&host->processes, (uint64_t)event->pid))
			holding |= engine_view_bit(host->engine);
		if (hears_engine(host) && event->pid && host->phase == HOST_LOADING)
			attaching |= engine_view_bit(host->engine);
	}
	return event->views ?: holding ?: attaching ?: UINT64_MAX;
}

void daemon_take_events(struct daemon *daemon)
{
	struct engine_event event;

	while (daemon->engine && engine_next_event(daemon->engine, &event)) {
		uint64_t views = views_for(daemon, &event);

		vec_foreach (host, &daemon->hosts)
			if (hears_engine(*host) && (views & engine_view_bit((*host)->engine)))
				host_handle_event(*host, &event);
	}
}
