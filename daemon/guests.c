#include "daemon/guests.h"

#include <limits.h>
#include <string.h>

#include "base/command.h"
#include "base/error.h"
#include "base/json.h"
#include "base/mem.h"
#include "daemon/checkpoint.h"
#include "daemon/rendezvous.h"
#include "daemon/service.h"
#include "symbols/image.h"
#include "tracer/proc/permission.h"

/* Configs and checkpoints travel in forms that any change to the source may alter, so the version
 * alone is not enough. The caller frees it. */
static char *own_build(void)
{
	struct image *self = image_open("/proc/self/exe", NULL);
	char *build = mem_printf("%s, build %.12s", SONDE_VERSION,
	                         self && *image_build_id(self) ? image_build_id(self) : "unknown");

	image_close(self);
	return build;
}

static json_t *describe(const struct daemon_plan *plan)
{
	const struct service *service = plan->service;
	const struct engine_options *how = &plan->engine;
	json_t *pids = json_array();
	char *build = own_build();

	vec_foreach (pid, &plan->pids)
		json_array_append_new(pids, json_integer(*pid));
	json_t *params = json_pack(
	        "{so ss so* so sI sI sb sb sb sb sb sb}", "build", json_text(build), "service",
	        service->name, "config",
	        service->command ? option_config_to_json(service->command->options, plan->config)
	                         : NULL,
	        "pids", pids, "pids_given", (json_int_t)plan->pids_given, "duration_ns",
	        (json_int_t)plan->duration_ns, "background", plan->background, "follow",
	        how->follow, "workers_only", how->workers_only, "no_agent", how->no_agent,
	        "trust_seccomp", how->trust_seccomp, "trap_only", how->trap_only);

	free(build);
	return params;
}

bool guest_ask_to_join(struct channel *channel, const struct daemon_plan *plan)
{
	const int *ends = checkpoints_ends(plan->checkpoints);
	const int fds[] = {ends[0], ends[1], plan->listener};
	struct buffer packed = {0};

	if (plan->service->transport)
		plan->service->transport->pack(plan->config, &packed);
	channel_put(channel, json_pack("{ssso}", "op", "join", "params", describe(plan)),
	            packed.data, packed.size);
	buffer_free(&packed);
	return channel_send_descriptors(channel, fds, CHECKPOINT_ENDS + plan->background);
}

static bool check_build(const json_t *params, struct error *err)
{
	char *build = own_build();
	bool is_same = strcmp(message_text(params, "build"), build) == 0;

	if (!is_same)
		error_set(err,
		          "that is another version of sonde (%s) than this one (%.80s); use that "
		          "version, or end its commands first",
		          build, message_text(params, "build"));
	free(build);
	return is_same;
}

static bool flag_in(const json_t *params, const char *key)
{
	return json_is_true(json_object_get(params, key));
}

static uint64_t number_in(const json_t *params, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(params, key));
}

static bool read_pids(const json_t *list, pid_vec *pids)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		json_int_t pid = json_integer_value(json_array_get(list, i));

		if (pid < 1 || pid > INT_MAX)
			return false;
		vec_push(pids, (pid_t)pid);
	}
	return pids->count;
}

static bool read_plan(struct guest *guest, const struct message *request, struct channel *channel,
                      struct error *err)
{
	struct daemon_plan *plan = &guest->plan;
	const json_t *params = guest->params;
	const struct service *service =
	        service_find(plan->services, message_text(params, "service"));

	plan->pids_given = number_in(params, "pids_given");
	plan->duration_ns = number_in(params, "duration_ns");
	plan->background = flag_in(params, "background");
	plan->engine = (struct engine_options){.command = rendezvous_peer(channel->fd),
	                                       .follow = flag_in(params, "follow"),
	                                       .workers_only = flag_in(params, "workers_only"),
	                                       .no_agent = flag_in(params, "no_agent"),
	                                       .trust_seccomp = flag_in(params, "trust_seccomp"),
	                                       .trap_only = flag_in(params, "trap_only")};
	if (!service || (plan->background && !service->kind) ||
	    !read_pids(json_object_get(params, "pids"), &plan->pids))
		return error_set(err, "the request to join is malformed");
	if (channel->descriptor_count != (size_t)CHECKPOINT_ENDS + plan->background)
		return error_set(err, "the descriptors of the request to join did not come");
	plan->service = service;
	if (service->transport)
		plan->config = service->transport->unpack(&request->payload, err);
	else if (service->command)
		plan->config = option_config_from_json(service->command->options,
		                                       json_object_get(params, "config"), err);
	return plan->config || !(service->transport || service->command);
}

struct guest *guest_read(const struct service *const *services, const struct message *request,
                         struct channel *channel, struct error *err)
{
	json_t *params = json_object_get(request->body, "params");

	if (strcmp(message_text(request->body, "op"), "join") != 0) {
		error_set(err, "a command's first request must be to join");
		return NULL;
	}
	if (!check_build(params, err))
		return NULL;
	pid_t peer = rendezvous_peer(channel->fd);

	/* The guest names its own targets, so it would gain the daemon's power over any process. */
	if (permission_is_capable() && !(peer && permission_has_capability(peer))) {
		error_set(err,
		          "it has CAP_SYS_PTRACE, and this command does not; run this one in the "
		          "same way as that");
		return NULL;
	}
	struct guest *guest = mem_zalloc(sizeof(*guest));

	guest->params = json_incref(params);
	guest->plan.services = services;
	if (!read_plan(guest, request, channel, err)) {
		guest_free(guest);
		return NULL;
	}
	guest->plan.checkpoints = checkpoints_adopt(channel->descriptors);
	guest->plan.listener = guest->plan.background ? channel->descriptors[CHECKPOINT_ENDS] : -1;
	channel->descriptor_count = 0;
	return guest;
}

void guest_free(struct guest *guest)
{
	if (!guest)
		return;
	const struct service *service = guest->plan.service;
	void *config = (void *)guest->plan.config;

	if (config && service->transport)
		service->transport->release(config);
	else if (config)
		option_config_free(service->command->options, config);
	vec_free(&guest->plan.pids);
	json_decref(guest->params);
	free(guest);
}
