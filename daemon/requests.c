/* Serves the daemon's own operations, and passes the others on to their instances. */
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/json.h"
#include "base/macros.h"
#include "daemon/private.h"
#include "report/report_json.h"

static bool serve_start(struct host *host, struct request *request, struct error *err)
{
	(void)request;
	return host_start(host, err);
}

static bool serve_status(struct host *host, struct request *request, struct error *err)
{
	const struct report_run *run = &host->run;
	json_t *result = request->result, *pids = json_array();
	json_int_t asked = json_integer_value(json_object_get(request->params, "process"));

	(void)err;
	vec_foreach (pid, &run->pids)
		json_array_append_new(pids, json_integer(*pid));
	json_object_set_new(result, "pid", json_integer(run->pids.count ? run->pids.items[0] : 0));
	json_object_set_new(result, "pids", pids);
	json_object_set_new(result, "command", json_text(run->command));
	json_object_set_new(result, "state",
	                    json_string(host->phase == HOST_EXITED     ? "exited"
	                                : host->phase == HOST_DETACHED ? "detached"
	                                                               : "tracing"));
	if (run->exited)
		json_object_set_new(result, "exit_status", json_integer(run->exit_status));
	json_object_set_new(result, "analysis", json_string(host_own_service(host)->name));
	json_object_set_new(result, "probes", json_text(host->summary));
	json_object_set_new(result, "start_unix_ns", json_integer((json_int_t)run->start_unix_ns));
	json_object_set_new(result, "duration_ns",
	                    json_integer((json_int_t)host_duration_ns(host)));
	json_object_set_new(result, "daemon", json_integer(getpid()));
	if (asked)
		json_object_set_new(result, "has_process",
		                    json_boolean(map_get(&host->processes, (uint64_t)asked)));
	return true;
}

static bool serve_open(struct host *host, struct request *request, struct error *err)
{
	json_t *config = json_object_get(request->params, "config");

	if (config && !json_is_object(config))
		return error_set(err, "the config must be a JSON object");
	const struct host_instance *instance = instance_open(
	        host, message_text(request->params, "service"), config, request->client, err);

	if (instance)
		json_object_set_new(request->result, "handle",
		                    json_integer((json_int_t)instance->handle));
	return instance != NULL;
}

static struct host_instance *find_handle(const struct host *host, const struct request *request,
                                         struct error *err)
{
	json_int_t handle = json_integer_value(json_object_get(request->params, "handle"));
	struct host_instance *instance =
	        instance_by_handle(host, (uint64_t)handle, request->client);

	if (!instance)
		error_set(err, "this client has nothing open with the handle %lld", handle);
	return instance;
}

static bool serve_close(struct host *host, struct request *request, struct error *err)
{
	struct host_instance *instance = find_handle(host, request, err);

	if (instance)
		instance_release(host, instance, request->client);
	return instance != NULL;
}

static bool serve_report(struct host *host, struct request *request, struct error *err)
{
	const struct host_instance *instance = NULL;
	struct report report = {0};

	if (!host->instances.count)
		return error_set(err, "this trace has not started");
	if (json_object_get(request->params, "handle")) {
		instance = find_handle(host, request, err);
		if (!instance)
			return false;
	}
	const struct service *service = instance ? instance->service : host_own_service(host);

	if (!service->report)
		return error_set(err, "'%s' makes no report", service->name);
	host_report(host, instance, request->params, &report);
	report_to_json(&report, request->payload);
	report_free(&report);
	return true;
}

static bool serve_warn(struct host *host, struct request *request, struct error *err)
{
	(void)err;
	host_warn(host, "%.1000s", message_text(request->params, "text"));
	return true;
}

static bool serve_detach(struct host *host, struct request *request, struct error *err)
{
	(void)request, (void)err;
	host_end(host, HOST_DETACHED);
	return true;
}

static bool serve_stop(struct host *host, struct request *request, struct error *err)
{
	(void)request, (void)err;
	host_stop(host);
	return true;
}

static const struct {
	const char *name;
	bool (*serve)(struct host *host, struct request *request, struct error *err);
} operations[] = {
        {"start", serve_start},   {"status", serve_status}, {"open", serve_open},
        {"close", serve_close},   {"report", serve_report}, {"warn", serve_warn},
        {"detach", serve_detach}, {"stop", serve_stop},
};

static bool dispatch(struct host *host, const char *service, struct request *request,
                     struct error *err)
{
	if (*service) {
		const struct host_instance *instance =
		        instance_by_name(host, service, request->client);

		if (!instance || !instance->service->request)
			return error_set(err, "this trace has no service '%s' to ask", service);
		return instance->service->request(instance->state, request, err);
	}
	for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
		if (strcmp(operations[i].name, request->op) == 0)
			return operations[i].serve(host, request, err);
	return error_set(err, "there is no operation '%s'", request->op);
}

json_t *host_refusal(const struct error *err)
{
	return json_pack("{sosi}", "error", json_text(err->message), "code", err->code);
}

json_t *host_serve(struct host *host, uint64_t client, const json_t *body, struct buffer *payload)
{
	json_t *given = json_object_get(body, "params");
	json_t *params = json_is_object(given) ? json_incref(given) : json_object();
	struct request request = {client, message_text(body, "op"), params, json_object(), payload};
	struct error err = {0};
	bool ok = dispatch(host, message_text(body, "service"), &request, &err);

	json_decref(params);
	if (ok && payload->size > CHANNEL_REPLY_MAX - CHANNEL_REQUEST_MAX)
		ok = error_set(&err, "the report is larger than 1 GiB; trace fewer functions");
	if (ok)
		return json_pack("{so}", "result", request.result);
	json_decref(request.result);
	buffer_free(payload);
	return host_refusal(&err);
}
