#include "analyses/watch/offer.h"

#include "base/json.h"
#include "base/mem.h"
#include "daemon/channel.h"

void watch_offer_to_json(const struct watch_offer *offer, json_t *object)
{
	json_t *functions = json_array();

	vec_foreach (function, &offer->functions)
		json_array_append_new(functions, json_pack("{so so so so sf sb}", "name",
		                                           json_text(function->name), "object",
		                                           json_text(function->object), "pattern",
		                                           json_text(function->pattern), "note",
		                                           json_text(function->note), "on_stack",
		                                           function->on_stack_percent, "traced",
		                                           function->traced));
	json_object_update_new(object, json_pack("{so sI sI sI sb sb sb}", "functions", functions,
	                                         "matched", (json_int_t)offer->matched, "total",
	                                         (json_int_t)offer->total, "busiest",
	                                         (json_int_t)offer->busiest, "glob", offer->is_glob,
	                                         "sampled", offer->sampled, "idle", offer->idle));
	if (offer->advice)
		json_object_set_new(object, "advice", json_text(offer->advice));
}

static char *text_of(const json_t *object, const char *key)
{
	return mem_strdup(message_text(object, key));
}

static uint64_t count_of(const json_t *object, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(object, key));
}

static bool flag_of(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

void watch_offer_from_json(const json_t *object, struct watch_offer *offer)
{
	const json_t *item;
	size_t index;

	*offer = (struct watch_offer){
	        .matched = count_of(object, "matched"),
	        .total = count_of(object, "total"),
	        .busiest = count_of(object, "busiest"),
	        .is_glob = flag_of(object, "glob"),
	        .sampled = flag_of(object, "sampled"),
	        .idle = flag_of(object, "idle"),
	        .advice = json_object_get(object, "advice") ? text_of(object, "advice") : NULL,
	};
	json_array_foreach (json_object_get(object, "functions"), index, item)
		vec_push(&offer->functions,
		         (struct offered_function){.name = text_of(item, "name"),
		                                   .object = text_of(item, "object"),
		                                   .pattern = text_of(item, "pattern"),
		                                   .note = text_of(item, "note"),
		                                   .on_stack_percent = json_number_value(
		                                           json_object_get(item, "on_stack")),
		                                   .traced = flag_of(item, "traced")});
}

void watch_offer_free(struct watch_offer *offer)
{
	vec_foreach (function, &offer->functions) {
		free(function->name);
		free(function->object);
		free(function->pattern);
		free(function->note);
	}
	vec_free(&offer->functions);
	free(offer->advice);
	*offer = (struct watch_offer){0};
}
