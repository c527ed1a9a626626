/* fbt: the entry and return of each function of the kernel and its modules. */
#include <pthread.h>
#include <string.h>

#include "analyses/script/kernel_providers/events.h"
#include "base/error.h"
#include "kernel/functions.h"
#include "kernel/programs/event.h"
#include "symbols/btf/types.h"

static struct kernel_functions everything;

static void find_everything(void)
{
	kernel_functions_find(NULL, NULL, &everything);
}

static const struct kernel_functions *all_functions(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_everything);
	return &everything;
}

static int compare_names(const void *left, const void *right)
{
	const struct kernel_function *a = left, *b = right;

	return strcmp(a->module, b->module) ?: strcmp(a->name, b->name);
}

/* The id of an entry probe, or 0 for an alias. It takes the whole list, which is slow to read. */
static uint32_t id_of(const struct kernel_function *function)
{
	const struct kernel_functions *all = all_functions();
	const struct kernel_function *first = all->found.items, *found = function;

	if (!all->found.count)
		return 0;
	if (function < first || function >= first + all->found.count)
		found = bsearch(function, first, all->found.count, sizeof(*first), compare_names);
	while (found && found > first && compare_names(found - 1, found) == 0)
		found--;
	return found ? FBT_IDS + 2 * (uint32_t)(found - first) : 0;
}

/* The pieces of code that share a name. A probe's number points to this while it is offered. */
struct namesakes {
	const struct kernel_function *first, *end;
};

static void offer_function(struct search *search, const struct namesakes *code)
{
	uint32_t id = search->listing || search->description->id ? id_of(code->first) : 0;

	for (uint32_t returning = 0; returning < 2; returning++) {
		const struct probe probe = {.id = id ? id + returning : 0,
		                            .names = {NULL, code->first->module, code->first->name,
		                                      returning ? "return" : "entry"},
		                            .number = (uintptr_t)code};

		if (search->description->id)
			search_offer(search, &probe);
		else if (search_matches(search, VM_NAME, probe.names[VM_NAME]))
			search_accept(search, &probe);
	}
}

static void offer(struct search *search)
{
	const char *const *parts = search->description->parts;
	struct kernel_functions matched = {0};
	const struct kernel_functions *functions = &matched;

	if (search->suggesting || (search->description->id && search->description->id < FBT_IDS) ||
	    (!search_matches(search, VM_NAME, "entry") &&
	     !search_matches(search, VM_NAME, "return")))
		return;
	if (*parts[VM_MODULE] || *parts[VM_FUNCTION])
		kernel_functions_find(parts[VM_MODULE], parts[VM_FUNCTION], &matched);
	else
		functions = all_functions();
	for (size_t i = 0, end; i < functions->found.count; i = end) {
		const struct kernel_function *items = functions->found.items;

		for (end = i + 1; end < functions->found.count; end++)
			if (compare_names(&items[i], &items[end]) != 0)
				break;
		offer_function(search, &(struct namesakes){items + i, items + end});
	}
	vec_free(&matched.found);
}

/* A part that was split off a function stands for it only if nothing else does. No site knows the
 * offset of the instruction that returned. */
static bool place(const struct search *search, const struct probe *probe, probe_place_vec *out,
                  struct error *err)
{
	const struct namesakes *code = (const struct namesakes *)(uintptr_t)probe->number;
	bool returns = *probe->names[VM_NAME] == 'r';

	(void)search;
	(void)err;
	for (const struct kernel_function *each = code->first;
	     each < code->end && each->is_part == code->first->is_part; each++)
		vec_push(out, (struct probe_place){
		                      .site = {returns ? KERNEL_RETURN : KERNEL_ENTRY, each->symbol,
		                               .arguments = returns ? 0 : KERNEL_ARGUMENTS_MAX,
		                               .address = each->address},
		                      .routine = returns ? "__fire(-1, __site_result())" : NULL,
		                      .stage = STAGE_FIRING,
		                      .described = each->btf});
	return true;
}

static const struct btf_type *prototype_of(const struct probe *probe)
{
	const struct btf_entry *first = &probe->places.items[0].described;

	vec_foreach (each, &probe->places)
		if (!each->described.module || each->described.type->type != first->type->type)
			return NULL;
	return btf_catalog_prototype(*first).type;
}

static bool argument(const struct probe *probe, uint64_t index, struct script_argument *out,
                     struct error *err)
{
	const struct btf_type *prototype = prototype_of(probe);
	const struct btf_module *module = probe->places.items[0].described.module;
	bool returns = *probe->names[VM_NAME] == 'r';

	if (returns && !index) {
		strcpy(out->expression, "(int)arg0");
		return true;
	}
	if (!prototype)
		return error_set(err,
		                 "the kernel's BTF does not describe this copy of the function; "
		                 "use arg0 to arg9, which the compiler may have changed");
	if (returns) {
		out->type = btf_types_by_id(module, prototype->type);
		out->slot = 1;
		return (index == 1 && prototype->type) || error_set(err, "it has no such value");
	}
	unsigned count = btf_vlen(prototype);

	count -= count && !btf_params(prototype)[count - 1].type; /* the "..." */
	if (index >= count)
		return error_set(err, "it has %u argument%s", count, count == 1 ? "" : "s");
	for (unsigned i = 0; i < index; i++)
		if (btf_types_by_id(module, btf_params(prototype)[i].type)->size > sizeof(uint64_t))
			return error_set(err, "it comes after a struct that is passed by value");
	out->type = btf_types_by_id(module, btf_params(prototype)[index].type);
	out->slot = (unsigned)index;
	return index < KERNEL_ARGUMENTS_MAX ||
	       error_set(err, "only the first %d can be read", KERNEL_ARGUMENTS_MAX);
}

static const char *explain(const struct search *search, const probe_object_vec *objects,
                           struct error *err)
{
	const char *const *parts = search->description->parts;
	struct kernel_functions anywhere = {0};
	struct error why;

	(void)objects;
	kernel_functions_find(NULL, parts[VM_FUNCTION], &anywhere);
	if (!search_matches(search, VM_NAME, "entry") &&
	    !search_matches(search, VM_NAME, "return")) {
		error_append(err, "; a function has the probes entry and return");
	} else if (!anywhere.found.count) {
		kernel_functions_explain_miss(parts[VM_FUNCTION], &why);
		error_append(err, ": %s", why.message);
	} else if (*parts[VM_FUNCTION]) {
		error_append(err, "; %s is in the module %s", anywhere.found.items->name,
		             anywhere.found.items->module);
	} else {
		error_append(err, "; no module %s is loaded, and the kernel itself is vmlinux",
		             parts[VM_MODULE]);
	}
	vec_free(&anywhere.found);
	return "D_PDESC_ZERO";
}

const struct provider fbt_provider = {
        .name = "fbt", .offer = offer, .place = place, .argument = argument, .explain = explain};
