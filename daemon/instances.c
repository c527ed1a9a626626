/* The instances of analyses: opening them, telling them how the trace goes, and closing them. */
#include <string.h>

#include "base/command.h"
#include "base/error.h"
#include "base/mem.h"
#include "daemon/private.h"

enum {
	INSTANCES_MAX = 64,
	RESERVE_PARTS = 32, /* of the arena */
};

const struct service *service_find(const struct service *const *list, const char *name)
{
	while (*list && strcmp((*list)->name, name) != 0)
		list++;
	return *list;
}

static bool is_held_by(const struct host_instance *instance, uint64_t client)
{
	vec_foreach (each, &instance->clients)
		if (*each == client)
			return true;
	return false;
}

struct host_instance *instance_by_name(const struct host *host, const char *name, uint64_t client)
{
	vec_foreach (instance, &host->instances)
		if (strcmp((*instance)->service->name, name) == 0 &&
		    ((*instance)->is_shared || is_held_by(*instance, client)))
			return *instance;
	return NULL;
}

struct host_instance *instance_by_handle(const struct host *host, uint64_t handle, uint64_t client)
{
	vec_foreach (instance, &host->instances)
		if ((*instance)->handle == handle && is_held_by(*instance, client))
			return *instance;
	return NULL;
}

void *host_shared_state(const struct host *host, const struct service *service)
{
	const struct host_instance *instance = instance_by_name(host, service->name, CLIENT_DAEMON);

	return instance && instance->service == service ? instance->state : NULL;
}

bool host_add_brief_report(const struct host *host, const struct service *service,
                           struct report *report)
{
	const struct host_instance *instance = instance_by_name(host, service->name, CLIENT_DAEMON);
	json_t *brief = json_pack("{sb}", "brief", true);

	if (instance)
		instance->service->report(instance->state, brief, report);
	json_decref(brief);
	return instance;
}

/* ---- Memory in the arena ---- */

/* The other traces' figures grow with their threads and functions, so some room is left to them. */
uint32_t host_allocate(struct host *host, size_t size)
{
	uint64_t reserve = engine_arena(host->engine)->mask / RESERVE_PARTS;

	if (host_is_shared(host) && engine_room(host->engine) < size + reserve)
		return 0;
	uint32_t offset = engine_allocate(host->engine, size);

	if (offset)
		vec_push(&host->blocks, (struct owned_block){host->newest_handle, offset});
	return offset;
}

static void retire_blocks(struct host *host, uint64_t handle)
{
	for (size_t i = host->blocks.count; i-- > 0;) {
		if (host->blocks.items[i].owner != handle)
			continue;
		engine_retire_memory(host->engine, host->blocks.items[i].offset);
		vec_swap_remove(&host->blocks, i);
	}
}

/* ---- Closing ---- */

static void free_instance(struct host_instance *instance)
{
	if (instance->state)
		instance->service->close(instance->state);
	if (instance->config)
		option_config_free(instance->service->command->options, instance->config);
	json_decref(instance->config_json);
	vec_free(&instance->clients);
	free(instance);
}

/* The probes go first, since the target uses the instance's memory until they are out. */
static void close_instance(struct host *host, struct host_instance *instance)
{
	const struct service *service = instance->service;
	bool was_tracing = instance->state && host_tracing(host);
	struct error err;

	vec_remove_value(&host->instances, instance);
	if (was_tracing && service->detaching)
		service->detaching(instance->state);
	if (host->engine)
		engine_remove_analyses(host->engine, instance->analyses);
	if (was_tracing && host->engine && !daemon_remove_stale_probes(host->daemon, &err))
		host_warn(host, "cannot remove the probes of '%s': %s", service->name, err.message);
	retire_blocks(host, instance->handle);
	free_instance(instance);
	daemon_reuse_memory(host->daemon);
	host_save_soon(host);
}

/* Once the trace has ended, a shared instance stays, since the final report has its figures. */
void instance_release(struct host *host, struct host_instance *instance, uint64_t client)
{
	vec_remove_value(&instance->clients, client);
	if (!instance->clients.count && (host_tracing(host) || !instance->is_shared))
		close_instance(host, instance);
}

void instances_release_all(struct host *host, uint64_t client)
{
	if (host_tracing(host))
		TELL_INSTANCES(host, client_left, client);
	for (size_t i = host->instances.count; i-- > 0;)
		instance_release(host, host->instances.items[i], client);
}

void instances_free(struct host *host)
{
	while (host->instances.count)
		free_instance(host->instances.items[--host->instances.count]);
	vec_free(&host->instances);
	vec_free(&host->blocks);
}

/* ---- Opening ---- */

static struct host_instance *new_instance(struct host *host, const struct service *service,
                                          uint64_t client)
{
	struct host_instance *instance = mem_zalloc(sizeof(*instance));

	instance->handle = ++host->newest_handle;
	instance->service = service;
	vec_push(&instance->clients, client);
	return instance;
}

struct host_instance *instance_open_own(struct host *host, const struct service *service,
                                        const void *config, struct error *err)
{
	struct host_instance *instance = new_instance(host, service, CLIENT_DAEMON);

	instance->is_shared = true;
	instance->state = service->open(host, config, err);
	if (!instance->state) {
		free_instance(instance);
		return NULL;
	}
	vec_push(&host->instances, instance);
	return instance;
}

bool instance_attached(const struct host_instance *instance, struct error *err)
{
	return !instance->service->attached || instance->service->attached(instance->state, err);
}

bool instance_armed(const struct host_instance *instance, struct buffer *summary, struct error *err)
{
	return !instance->service->armed || instance->service->armed(instance->state, summary, err);
}

static bool read_config(struct host_instance *instance, json_t *config, struct error *err)
{
	const struct service *service = instance->service;

	if (!service->command)
		return !json_object_size(config) ||
		       error_set(err, "'%s' takes no options", service->name);
	instance->config_json = json_incref(config);
	instance->config = option_config_from_json(service->command->options, config, err);
	return instance->config != NULL;
}

/* Takes a client's instance through the steps that the trace itself has been through. */
static bool catch_up(struct host *host, struct host_instance *instance, struct error *err)
{
	const struct service *service = instance->service;
	struct buffer summary = {0};

	if (service_is_in_kernel(service, instance->config, !host->engine))
		service = instance->service = service->in_kernel;
	instance->state = service->open(host, instance->config, err);
	if (!instance->state)
		return false;
	vec_push(&host->instances, instance);
	if (!host_tracing(host)) {
		if (service->detached)
			service->detached(instance->state);
		return true;
	}
	bool ok = instance_attached(instance, err) &&
	          (!host->engine || engine_arm(host->engine, err)) &&
	          instance_armed(instance, &summary, err);

	buffer_free(&summary);
	return ok;
}

static const struct service *find_openable(const struct host *host, const char *name,
                                           struct error *err)
{
	const struct service *service = service_find(host->plan->services, name);

	if (!service || service->transport)
		error_set(err, "there is no service '%s'", name);
	else if (!host->engine && !(host->plan->in_kernel && service->in_kernel))
		error_set(err, "this trace has no process to open '%s' on", name);
	else if (host->instances.count == INSTANCES_MAX)
		error_set(err, "this trace has too many analyses open; close one first");
	else
		return service;
	return NULL;
}

static unsigned count_analyses(const struct host *host)
{
	return host->engine ? engine_analyses_added(host->engine) : 0;
}

struct host_instance *instance_open(struct host *host, const char *name, json_t *config,
                                    uint64_t client, struct error *err)
{
	struct host_instance *instance =
	        config ? NULL : instance_by_name(host, name, CLIENT_DAEMON);

	if (instance) {
		if (!is_held_by(instance, client))
			vec_push(&instance->clients, client);
		return instance;
	}
	const struct service *service = find_openable(host, name, err);

	if (!service)
		return NULL;
	if (host->daemon->has_stale_probes && host_tracing(host))
		daemon_remove_stale_probes(host->daemon, NULL);
	instance = new_instance(host, service, client);
	instance->is_shared = !config;
	instance->opened_ns = host_duration_ns(host);
	instance->analyses.before = count_analyses(host);
	bool ok = read_config(instance, config, err) && catch_up(host, instance, err);

	instance->analyses.after = count_analyses(host);
	if (!ok) {
		close_instance(host, instance);
		return NULL;
	}
	return instance;
}
