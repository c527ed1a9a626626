#include "analyses/script/kernel_providers/events.h"

#include <fnmatch.h>
#include <pthread.h>
#include <string.h>

#include "base/dict.h"
#include "base/error.h"
#include "base/mem.h"
#include "kernel/functions.h"
#include "symbols/btf/types.h"

/* What this kernel has under one name. */
struct resolved {
	struct kernel_functions functions;
	struct btf_entry tracepoint;
};

static const struct event_provider *table_of(const struct provider *provider)
{
	return (const struct event_provider *)provider;
}

static struct probe probe_at(const struct event_provider *table, uint32_t index)
{
	return (struct probe){.provider = &table->provider,
	                      .id = table->first_id + index,
	                      .names = {NULL, "vmlinux", "", table->events[index].name},
	                      .number = index};
}

void events_offer(struct search *search)
{
	const struct event_provider *table = table_of(search->provider);

	for (uint32_t i = 0; i < table->count; i++) {
		const struct probe probe = probe_at(table, i);

		search_offer_event(search, &probe);
	}
}

const char *events_arguments(const struct probe *probe)
{
	return table_of(probe->provider)->events[probe->number].arguments;
}

/* Many events share a site, and each search goes through all of BTF. */
static const struct dict_entry *resolve(const char *name, size_t length, bool is_tracepoint)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct dict known;

	pthread_mutex_lock(&lock);
	struct dict_entry *entry = dict_add(&known, (struct dict_key){name, length, is_tracepoint});

	if (!entry->value) {
		struct resolved *resolved = entry->value = mem_zalloc(sizeof(*resolved));

		if (is_tracepoint)
			resolved->tracepoint = btf_catalog_tracepoint(entry->bytes);
		else
			kernel_functions_find(NULL, entry->bytes, &resolved->functions);
	}
	pthread_mutex_unlock(&lock);
	return entry;
}

static const char *next_word(const char *list)
{
	list += strcspn(list, " ");
	return list + (*list == ' ');
}

static unsigned count_words(const char *list)
{
	unsigned count = 0;

	for (; *list; list = next_word(list))
		count++;
	return count;
}

static bool points_to(const struct type *type, const char *tag, size_t length)
{
	const char *identity = type->kind == TYPE_POINTER ? type->target->identity : NULL;
	const char *own = identity ? next_word(identity) : "";

	return strlen(own) == length && strncmp(own, tag, length) == 0;
}

static bool has_parameters(const struct btf_module *module, const struct btf_type *prototype,
                           unsigned first, const char *wanted)
{
	for (unsigned i = first; *wanted; i++, wanted = next_word(wanted))
		if (i >= btf_vlen(prototype) ||
		    (*wanted != '-' &&
		     !points_to(btf_types_by_id(module, btf_params(prototype)[i].type), wanted,
		                strcspn(wanted, " "))))
			return false;
	return true;
}

static bool function_fits(const struct kernel_function *function, const char *parameters)
{
	const struct btf_module *module = function->btf.module;

	return !*parameters ||
	       (module &&
	        has_parameters(module, btf_catalog_prototype(function->btf).type, 0, parameters));
}

/* Adds all the code of that name, or nothing. */
static bool add_named(const struct event_place *from, const struct dict_entry *entry,
                      probe_place_vec *out)
{
	const struct resolved *resolved = entry->value;
	struct probe_place place = {
	        .site = {from->kind, entry->bytes, .arguments = count_words(from->parameters)},
	        .routine = from->routine,
	        .stage = from->stage,
	        .is_for_any_task = from->is_for_any_task};
	size_t before = out->count;

	if (resolved->tracepoint.module &&
	    has_parameters(resolved->tracepoint.module, resolved->tracepoint.type, 1,
	                   from->parameters))
		vec_push(out, place);
	vec_foreach (function, &resolved->functions.found) {
		if (function->is_part)
			continue;
		if (!function_fits(function, from->parameters)) {
			out->count = before;
			break;
		}
		place.site.name = function->symbol;
		place.site.address = function->address;
		vec_push(out, place);
	}
	return out->count > before;
}

static bool add_place(const struct search *search, const struct event_place *place,
                      probe_place_vec *out, struct error *err)
{
	bool is_tracepoint = place->kind == KERNEL_TRACEPOINT;

	if (!search_check_routine(search, place->routine, err))
		return false;
	for (const char *name = place->names; *name; name = next_word(name))
		if (add_named(place, resolve(name, strcspn(name, " "), is_tracepoint), out))
			return true;
	return error_set(err, "it has no %s %.*s that can be probed and has the usual arguments",
	                 is_tracepoint ? "tracepoint" : "function", (int)strcspn(place->names, " "),
	                 place->names);
}

bool events_place(const struct search *search, const struct probe *probe, probe_place_vec *out,
                  struct error *err)
{
	const struct kernel_event_row *event = &table_of(search->provider)->events[probe->number];

	for (const struct event_place *place = event->places; place->names; place++)
		if (!add_place(search, place, out, err) && !place->is_optional)
			return false;
	return true;
}

static bool explain_absent(const struct event_provider *table, const char *glob, struct error *err)
{
	bool found = false;

	for (const char *word = table->absent; word && *word && !found; word = next_word(word)) {
		char *name = mem_strndup(word, strcspn(word, " "));

		found = fnmatch(glob, name, 0) == 0;
		if (found)
			error_append(err, ": DTrace's %s:::%s has no counterpart in Linux; %s",
			             table->provider.name, name, table->remedy);
		free(name);
	}
	return found;
}

const char *events_explain(const struct search *search, const probe_object_vec *objects,
                           struct error *err)
{
	const struct event_provider *table = table_of(search->provider);
	const char *glob = search->description->parts[VM_NAME];

	(void)objects;
	for (uint32_t i = 0; i < table->count; i++) {
		const struct probe probe = probe_at(table, i);
		probe_place_vec places = {0};
		struct error why;
		bool is_missing = search_matches(search, VM_NAME, probe.names[VM_NAME]) &&
		                  !events_place(search, &probe, &places, &why);

		vec_free(&places);
		if (is_missing) {
			error_append(err, ": this kernel cannot give %s:::%s, since %s",
			             table->provider.name, probe.names[VM_NAME], why.message);
			return "D_PDESC_ZERO";
		}
	}
	return explain_absent(table, glob, err) ? "D_PDESC_ZERO" : NULL;
}
