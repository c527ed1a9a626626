/* sdt and rawtp: each of the kernel's tracepoints, with the arguments that its source gives it. */
#include <pthread.h>
#include <string.h>

#include "analyses/script/kernel_providers/events.h"
#include "base/buffer.h"
#include "base/dict.h"
#include "base/error.h"
#include "base/file.h"
#include "base/strings.h"
#include "kernel/programs/event.h"
#include "symbols/btf/types.h"

#define PREFIX "btf_trace_"

enum {
	LIST_SIZE_MAX = 16 << 20
};

struct tracepoint {
	const char *name;
	const char *group; /* as tracefs has it, or else its module */
	struct btf_entry prototype;
};

static VEC(struct tracepoint) tracepoints;
static struct buffer events; /* the groups point into it */

/* Its lines are GROUP:NAME. */
static void read_groups(struct dict *groups)
{
	file_read("/sys/kernel/tracing/available_events", LIST_SIZE_MAX, &events);
	for (char *rest = events.data, *line; (line = strsep(&rest, "\n"));) {
		char *group = strsep(&line, ":");

		if (line)
			dict_put(groups, dict_text(line, 0), group);
	}
}

static void add_module(const struct btf_module *module, const struct dict *groups)
{
	for (uint32_t id = module->first_id, end = btf__type_cnt(module->btf); id < end; id++) {
		struct btf_entry entry = {module, id, btf__type_by_id(module->btf, id)};

		if (!btf_is_typedef(entry.type))
			continue;
		const char *name = btf__name_by_offset(module->btf, entry.type->name_off);

		if (!starts_with(name, PREFIX))
			continue;
		name += strlen(PREFIX);
		vec_push(&tracepoints,
		         (struct tracepoint){name,
		                             dict_get(groups, dict_text(name, 0)) ?: module->name,
		                             btf_catalog_prototype(entry)});
	}
}

static void find_tracepoints(void)
{
	struct dict groups = {0};
	const struct btf_module *module;

	read_groups(&groups);
	for (size_t i = 0; (module = btf_catalog_module(i)); i++)
		add_module(module, &groups);
	dict_free(&groups);
}

static void offer(struct search *search)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const char *name = search->description->parts[VM_NAME];
	uint32_t id = search->provider == &sdt_provider ? SDT_IDS : RAWTP_IDS;

	/* Most scripts have a BEGIN or a tick, and those need not wait for the list. */
	if (!search_matches(search, VM_FUNCTION, "") ||
	    (!strpbrk(name, "*?[") && (strchr(name, '-') || strcmp(name, "BEGIN") == 0 ||
	                               strcmp(name, "END") == 0 || strcmp(name, "ERROR") == 0)))
		return;
	pthread_once(&once, find_tracepoints);
	vec_foreach (each, &tracepoints) {
		const struct probe probe = {.id = id++,
		                            .names = {NULL, each->group, "", each->name},
		                            .number = (uint64_t)(each - tracepoints.items)};

		/* A tracepoint's name is unique, so it is found whatever its group is called. */
		if (*search->description->parts[VM_PROVIDER] && strcmp(name, each->name) == 0)
			search_accept(search, &probe);
		else
			search_offer(search, &probe);
	}
}

static bool place(const struct search *search, const struct probe *probe, probe_place_vec *out,
                  struct error *err)
{
	(void)search;
	(void)err;
	vec_push(out, (struct probe_place){.site = {KERNEL_TRACEPOINT,
	                                            tracepoints.items[probe->number].name,
	                                            .arguments = KERNEL_ARGUMENTS_MAX}});
	return true;
}

static bool argument(const struct probe *probe, uint64_t index, struct script_argument *out,
                     struct error *err)
{
	const struct btf_entry *prototype = &tracepoints.items[probe->number].prototype;
	unsigned count = btf_vlen(prototype->type) - 1U;

	if (index >= count)
		return error_set(err, "it has %u argument%s", count, count == 1 ? "" : "s");
	out->type = btf_types_by_id(prototype->module, btf_params(prototype->type)[index + 1].type);
	out->slot = (unsigned)index;
	return index < KERNEL_ARGUMENTS_MAX ||
	       error_set(err, "only the first %d can be read", KERNEL_ARGUMENTS_MAX);
}

static const char *explain(const struct search *search, const probe_object_vec *objects,
                           struct error *err)
{
	const char *name = search->description->parts[VM_NAME];

	(void)objects;
	if (!starts_with(name, "sys_enter_") && !starts_with(name, "sys_exit_"))
		return NULL;
	error_append(err, "; for a system call, write syscall::%s:%s", strchr(name + 4, '_') + 1,
	             name[5] == 'n' ? "entry" : "return");
	return "D_PDESC_ZERO";
}

const struct provider sdt_provider = {
        .name = "sdt", .offer = offer, .place = place, .argument = argument, .explain = explain};
const struct provider rawtp_provider = {
        .name = "rawtp", .offer = offer, .place = place, .argument = argument, .explain = explain};
