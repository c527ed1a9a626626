/* The service's life, and the operations that choose what is probed. */
#include "analyses/watch/service.h"

#include <string.h>

#include "analyses/heap/service.h"
#include "analyses/locks/service.h"
#include "analyses/timing/in_flight.h"
#include "analyses/timing/kernel_rows.h"
#include "analyses/watch/offer.h"
#include "analyses/watch/overview.h"
#include "analyses/watch/private.h"
#include "analyses/watch/sources.h"
#include "analyses/watch/stacks.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "daemon/channel.h"
#include "report/kinds/time.h"

#define TRIAL_NS (2 * NS_PER_S)

/* What the viewers' own probes and samples have cost the target so far. */
static uint64_t cost_so_far_ns(const struct watcher *watcher)
{
	const struct locks *locks = host_shared_state(watcher->host, &locks_service);
	const struct heap *heap = host_shared_state(watcher->host, &heap_service);

	return watch_overview_cost_ns(watcher->overview) + watch_stacks_cost_ns(watcher->stacks) +
	       (locks ? locks_cost_ns(locks) : 0) + (heap ? heap_cost_ns(heap) : 0);
}

static void *watch_open(struct host *host, const void *config, struct error *err)
{
	(void)config;
	if (host_own_service(host)->command != &time_command) {
		error_set(err, "this trace times no functions, so it cannot be watched");
		return NULL;
	}

	struct watcher *watcher = mem_zalloc(sizeof(*watcher));

	watcher->host = host;
	watcher->time = *(const struct time_parts *)host_shared_state(host, host_own_service(host));
	watcher->overview = watch_overview_create(host);
	watcher->stacks = watch_stacks_create(host_engine(host));
	watcher->sources = watch_sources_create();
	watcher->cost_ns = cost_so_far_ns(watcher);
	return watcher;
}

static void watch_tick(void *self)
{
	struct watcher *watcher = self;
	uint64_t cost_ns = cost_so_far_ns(watcher);

	if (watcher->time.timing)
		timing_add_cost(watcher->time.timing, count_subtract(cost_ns, watcher->cost_ns));
	watcher->cost_ns = cost_ns;
	watch_overview_tick(watcher->overview);
	watch_stacks_tick(watcher->stacks);
}

static void watch_detaching(void *self)
{
	struct watcher *watcher = self;

	watch_overview_stop(watcher->overview);
	watch_stacks_stop(watcher->stacks);
}

static void watch_close(void *self)
{
	struct watcher *watcher = self;

	watch_overview_destroy(watcher->overview);
	watch_stacks_destroy(watcher->stacks);
	watch_sources_destroy(watcher->sources);
	catalogue_free(&watcher->catalogue);
	map_free_with_values(&watcher->locations);
	vec_free(&watcher->trials);
	watch_free_viewers(watcher);
	free(watcher);
}

static bool arm(struct watcher *watcher, struct error *err)
{
	if (!time_arm(&watcher->time, err))
		return false;
	if (watcher->time.flight)
		in_flight_armed(watcher->time.flight);
	host_save_soon(watcher->host);
	return true;
}

static void answer_with_rows(struct watcher *watcher, const timing_ids *requests,
                             struct request *request)
{
	json_t *ids = json_array();
	timing_ids rows = {0};

	vec_foreach (number, requests)
		time_request_rows(&watcher->time, *number, &rows);
	vec_foreach (id, &rows)
		json_array_append_new(ids, json_integer(*id));
	json_object_set_new(request->result, "ids", ids);
	vec_free(&rows);
}

/* Plants what the requests ask for and answers with their rows, or withdraws them all. */
static bool carry_out(struct watcher *watcher, const timing_ids *requests, struct request *request,
                      struct error *err)
{
	struct timing *timing = watcher->time.timing;

	if ((timing && !timing_check(timing, err)) || !arm(watcher, err)) {
		vec_foreach (number, requests)
			time_withdraw(&watcher->time, *number);
		return false;
	}
	vec_foreach (number, requests)
		watch_note_request(watcher, request, *number);
	answer_with_rows(watcher, requests, request);
	return true;
}

static bool serve_add(struct watcher *watcher, struct request *request, struct error *err)
{
	const json_t *patterns = json_object_get(request->params, "patterns");
	size_t count = json_array_size(patterns);
	timing_ids requests = {0};
	bool ok = true;

	if (count > OFFER_LIMIT)
		return error_set(err, "at most %d functions can be added at once; use a glob",
		                 OFFER_LIMIT);
	for (size_t i = 0; ok && i < count; i++) {
		const char *text = json_string_value(json_array_get(patterns, i));

		vec_push(&requests, time_add_pattern(&watcher->time, text ? text : "", err));
		ok = *vec_last(&requests);
	}
	if (ok)
		ok = carry_out(watcher, &requests, request, err);
	else
		vec_foreach (number, &requests)
			time_withdraw(&watcher->time, *number);
	vec_free(&requests);
	return ok;
}

static void put_on_trial(struct watcher *watcher, uint32_t request)
{
	timing_ids rows = {0};

	time_request_rows(&watcher->time, request, &rows);
	vec_foreach (id, &rows)
		vec_push(&watcher->trials, (struct trial){*id, request, clock_now_ns() + TRIAL_NS});
	vec_free(&rows);
}

static bool serve_busiest(struct watcher *watcher, struct request *request, struct error *err)
{
	if (!watcher->time.timing)
		return error_set(err, "this trace does not rank functions; name one, or find the "
		                      "busiest with 'sonde profile'");
	struct ranking ranking = watch_stacks_rank(watcher->stacks);
	timing_ids requests = {0}, doubtful = {0};

	ranking_keep_busiest(&ranking);
	vec_foreach (function, &ranking.functions) {
		char *pattern = catalogue_pattern(function->image, function->addr);
		uint32_t number = timing_add_suggestion(watcher->time.timing, pattern);

		if (number)
			vec_push(&requests, number);
		if (number && function->is_constant && !ranking.idle)
			vec_push(&doubtful, number);
		free(pattern);
	}

	bool ok = requests.count ? carry_out(watcher, &requests, request, err)
	                         : error_set(err, "no function was seen on a stack; name one");

	/* If every function is doubtful they are all shown, since there would be nothing else to
	 * see. */
	if (ok && doubtful.count < requests.count)
		vec_foreach (number, &doubtful)
			put_on_trial(watcher, *number);
	watch_stacks_stop(watcher->stacks);
	vec_free(&requests);
	vec_free(&doubtful);
	vec_free(&ranking.functions);
	return ok;
}

static bool serve_callees(struct watcher *watcher, struct request *request, struct error *err)
{
	uint32_t id = request_id(request, "id");
	uint32_t number = time_add_callees(&watcher->time, id, err);
	bool grows = watcher->time.timing &&
	             timing_row_python_frame(watcher->time.timing, id, &(struct report_frame){0});

	json_object_set_new(request->result, "grows", json_boolean(grows));
	json_object_set_new(request->result, "request", json_integer(number));
	return number && carry_out(watcher, &(timing_ids){&number, 1, 1}, request, err);
}

static bool serve_rows(struct watcher *watcher, struct request *request, struct error *err)
{
	uint32_t number = request_id(request, "request");

	(void)err;
	answer_with_rows(watcher, &(timing_ids){&number, 1, 1}, request);
	return true;
}

static bool serve_withdraw(struct watcher *watcher, struct request *request, struct error *err)
{
	time_withdraw(&watcher->time, request_id(request, "request"));
	return arm(watcher, err);
}

static bool serve_change(struct watcher *watcher, struct request *request, struct error *err)
{
	static const char *const actions[] = {[TIMING_PAUSE] = "pause",
	                                      [TIMING_RESUME] = "resume",
	                                      [TIMING_REMOVE] = "remove",
	                                      [TIMING_RESTORE] = "restore"};
	const char *action = message_text(request->params, "action");

	for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
		if (strcmp(action, actions[i]) != 0)
			continue;
		if (!time_change(&watcher->time, request_id(request, "id"), i, err))
			return false;
		if (i == TIMING_RESUME)
			watch_note_row(watcher, request, request_id(request, "id"));
		return arm(watcher, err);
	}
	return error_set(err, "there is no action '%s'", action);
}

static bool serve_offer(struct watcher *watcher, struct request *request, struct error *err)
{
	struct watch_offer offer = {0};
	struct report traced = {0};

	if (request_flag(request, "sample") &&
	    !watch_stacks_want(watcher->stacks, watch_count_threads(watcher), err))
		offer.advice = mem_strdup(err->message);

	struct ranking ranking = watch_stacks_rank(watcher->stacks);

	if (watcher->time.timing)
		timing_report(watcher->time.timing, &(struct timing_query){.brief = true}, &traced);
	kernel_rows_report(watcher->time.kernel, &(struct timing_query){.brief = true}, &traced);
	catalogue_search(&watcher->catalogue,
	                 &(struct catalogue_search){
	                         .text = message_text(request->params, "text"),
	                         .limit = MIN_OF(request_number(request, "limit"), OFFER_LIMIT),
	                         .engine = host_engine(watcher->host),
	                         .sources = watcher->sources,
	                         .ranking = &ranking,
	                         .traced = &traced},
	                 &offer);
	ranking_keep_busiest(&ranking);
	offer.busiest = ranking.functions.count;
	offer.sampled = watch_stacks_are_enough(watcher->stacks);
	offer.idle = ranking.idle;
	watch_offer_to_json(&offer, request->result);
	watch_offer_free(&offer);
	report_free(&traced);
	vec_free(&ranking.functions);
	return true;
}

static bool watch_request(void *self, struct request *request, struct error *err)
{
	static const struct {
		const char *name;
		bool (*serve)(struct watcher *watcher, struct request *request, struct error *err);
	} operations[] = {
	        {"offer", serve_offer},   {"add", serve_add},         {"busiest", serve_busiest},
	        {"change", serve_change}, {"callees", serve_callees}, {"withdraw", serve_withdraw},
	        {"rows", serve_rows},
	};
	struct watcher *watcher = self;

	if (strcmp(request->op, "update") == 0)
		return watch_serve_update(watcher, request, err);
	if (strcmp(request->op, "overview") == 0)
		return watch_overview_serve(watcher->overview, request, err);
	if (!host_tracing(watcher->host))
		return error_set(err, "the trace is over, so its probes cannot change");
	for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
		if (strcmp(operations[i].name, request->op) == 0)
			return operations[i].serve(watcher, request, err);
	return error_set(err, "there is no operation '%s'", request->op);
}

const struct service watch_service = {
        .name = "watch",
        .in_kernel = &watch_service,
        .open = watch_open,
        .tick = watch_tick,
        .detaching = watch_detaching,
        .request = watch_request,
        .client_left = watch_client_left,
        .close = watch_close,
};
