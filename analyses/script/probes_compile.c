/* What the compiler asks about probes: whether a description matches, and what args[] are. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "analyses/script/probes_private.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "symbols/dwarf/type.h"
#include "symbols/lookup/usdt.h"

#define LEAST_ROOM (1 << 20)
#define RATE_LIMIT 1000 /* each has a timer or a sampler of its own */
#define ROOM_FOR_EACH 512
#define LEAST_ROOM_IN_KERNEL (64 << 10) /* where all of it is resident */
#define ROOM_FOR_KERNEL_PROBE 160       /* on average */
#define ROOM_FOR_PATTERNS (32 << 20)
#define MOST_ROOM (128 << 20)

/* DTrace's providers that ptrace cannot give, and the nearest that it can. */
static const struct {
	const char *name, *nearest;
} other_providers[] = {
        {"fbt", "pid$target:::entry for the target's functions, or syscall:::entry"},
        {"rawfbt", "fbt"},
        {"sdt", "a program's own static probes, which sonde -l -p PID lists"},
        {"rawtp", "syscall:::entry"},
        {"sched", "profile-997 for time on a CPU, and syscall:::return for waits"},
        {"cpc", "profile-997"},
        {"lockstat", "plockstat$target for the target's locks"},
        {"vminfo", "syscall::mmap:entry and syscall::brk:entry"},
        {"sysinfo", "syscall:::entry"},
        {"fsinfo", "io:::start"},
        {"vfs", "io:::start"},
        {"mib", "syscall::send*:entry and syscall::recv*:return"},
        {"ip", "syscall::send*:entry and syscall::recv*:return"},
        {"tcp", "syscall::connect:entry and syscall::accept*:return"},
        {"udp", "syscall::sendto:entry and syscall::recvfrom:return"},
};

static bool is_among(const struct provider *const *list, const char *name)
{
	while (*list && (!(*list)->name || strcmp((*list)->name, name) != 0))
		list++;
	return *list;
}

bool probes_only_in_kernel(const struct script_description *description)
{
	const char *name = description->parts[VM_PROVIDER];

	return is_among(kernel_providers, name) && !is_among(providers, name);
}

static bool explain_other(const struct script *script, const char *provider, struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(other_providers); i++) {
		if (strcmp(provider, other_providers[i].name) != 0 ||
		    is_among(providers_of(script), provider))
			continue;
		error_append(err,
		             is_among(kernel_providers, provider)
		                     ? ": the %s provider needs the kernel engine; without it, the "
		                       "nearest is %s"
		                     : ": sonde has no %s provider; the nearest is %s",
		             provider, other_providers[i].nearest);
		return true;
	}
	return false;
}

static bool suggest_part(struct script_probes *probes, const struct script_description *description,
                         enum vm_name_part part, struct error *err)
{
	struct near_search near = {.wanted = description->parts[part]};

	if (!*near.wanted)
		return false;
	probes->near = &near;
	probes->near_part = part;
	probes_search(probes, description, 0, NULL);
	vec_foreach (object, &probes->targets->objects)
		probes_search(probes, description, 0, object);
	probes->near = NULL;
	if (near.best)
		error_append(err, "; did you mean %s?", near.best);
	return near.best != NULL;
}

static const struct provider *named_provider(const struct script_probes *probes,
                                             const struct script_description *description)
{
	const char *name = description->parts[VM_PROVIDER];
	size_t length = strlen(name);

	while (length && (isdigit((unsigned char)name[length - 1]) || name[length - 1] == '*'))
		length--;
	for (const struct provider *const *each = providers_of(probes->script); *each; each++)
		if ((*each)->name && strlen((*each)->name) == length &&
		    strncmp((*each)->name, name, length) == 0)
			return *each;
	return *name ? &usdt_provider : &profile_provider;
}

static bool has_module(const struct script_probes *probes,
                       const struct script_description *description)
{
	vec_foreach (object, &probes->targets->objects)
		if (module_matches(description->parts[VM_MODULE], object))
			return true;
	return false;
}

/* A command that has not started may yet load a library, or start children that are followed. */
static bool may_match_later(struct script_probes *probes,
                            const struct script_description *description,
                            const struct provider *provider)
{
	if (!probes->targets->launched || probes->targets->listing || !provider->offer_in_object ||
	    probes->script->options->in_kernel)
		return false;
	if (probes->script->options->follow || !has_module(probes, description))
		return true;
	return provider == &usdt_provider && description->names_target &&
	       !usdt_has_provider(&probes->targets->objects, description->parts[VM_PROVIDER]);
}

static const char *explain(struct script_probes *probes,
                           const struct script_description *description,
                           const struct provider *provider, struct error *err)
{
	const char *const *parts = description->parts;
	struct near_search near = {.wanted = parts[VM_PROVIDER]};
	const struct search search = {
	        .probes = probes, .provider = provider, .description = description};
	const char *tag = NULL;

	if (provider->place && provider->explain &&
	    (tag = provider->explain(&search, &probes->targets->objects, err)))
		return tag;
	if (provider == &usdt_provider && !description->names_target) {
		for (const struct provider *const *each = providers_of(probes->script); *each;
		     each++)
			if ((*each)->name)
				near_offer(&near, (*each)->name);
		if (near.best) {
			error_append(err, "; did you mean the provider %s?", near.best);
			return NULL;
		}
	}
	if (provider->offer_in_object && !probes->targets->pids.count) {
		error_append(
		        err,
		        "; it needs a target: name one with -c COMMAND, -p PID or --name PROGRAM");
		return NULL;
	}
	if (provider->offer_in_object && !has_module(probes, description)) {
		error_append(err, "; the target has no module %s; %s", parts[VM_MODULE],
		             probes->script->options->in_kernel
		                     ? "if it is loaded later, name its file with -x loads=PATH"
		                     : "with -Z, sonde waits for it to be loaded");
		return provider == &pid_provider ? "D_PROC_LIB" : NULL;
	}
	if (suggest_part(probes, description, VM_NAME, err) ||
	    suggest_part(probes, description, VM_FUNCTION, err))
		return NULL;
	if (provider->explain && !provider->place)
		tag = provider->explain(&search, &probes->targets->objects, err);
	if (!*parts[VM_PROVIDER] && *parts[VM_FUNCTION])
		error_append(err, "; for a function of the target, write pid$target:%s:%s:%s",
		             parts[VM_MODULE], parts[VM_FUNCTION],
		             *parts[VM_NAME] ? parts[VM_NAME] : "entry");
	return tag;
}

bool probes_satisfy(struct script_probes *probes, const struct script_description *description)
{
	const struct provider *provider = named_provider(probes, description);

	return probes_matched(probes, description) ||
	       (provider->excuses && provider->excuses(description));
}

static const char *match(void *context, const struct script_description *description,
                         struct error *err)
{
	struct script_probes *probes = context;
	const struct provider *provider = named_provider(probes, description);

	if (probes->has_too_many || probes->rates > RATE_LIMIT) {
		error_set(err,
		          probes->has_too_many
		                  ? "the descriptions match probes over the limit of 4 million "
		                    "times; narrow them, or join clauses"
		                  : "the limit is 1,000 rates of tick and profile probes");
		return "D_PDESC_INVAL";
	}
	if (probes_satisfy(probes, description) || probes->script->options->zdefs)
		return NULL;
	error_set(err, "probe description %s does not match any probes", description->text);
	if (description->id || explain_other(probes->script, description->parts[VM_PROVIDER], err))
		return "D_PDESC_ZERO";
	if (may_match_later(probes, description, provider))
		return NULL;
	const char *tag = explain(probes, description, provider, err);

	return tag ? tag : "D_PDESC_ZERO";
}

bool probe_argument(const struct probe *probe, uint64_t index, struct script_argument *out,
                    struct error *err)
{
	const struct provider *provider = probe->provider;

	if (provider->argument)
		return provider->argument(probe, index, out, err);
	const char *text = provider->arguments ? provider->arguments(probe) : "";

	for (; index && *text; index--)
		text += strcspn(text, ";") + !!strchr(text, ';');
	snprintf(out->expression, sizeof(out->expression), "%.*s", (int)strcspn(text, ";"), text);
	return *text || error_set(err, "it has no such argument");
}

static bool same_argument(const struct script_argument *a, const struct script_argument *b)
{
	if (!a->type || !b->type)
		return a->type == b->type && strcmp(a->expression, b->expression) == 0;
	return a->slot == b->slot && strcmp(a->type->name, b->type->name) == 0;
}

static const probe_vec *probes_of_clause(struct script_probes *probes,
                                         const struct script_clause *clause)
{
	if (!probes->by_clause) {
		probes->by_clause =
		        mem_array(probes->script->clauses.count, sizeof(*probes->by_clause));
		vec_foreach (probe, &probes->all)
			vec_foreach (index, &(*probe)->clauses)
				vec_push(&probes->by_clause[*index], *probe);
	}
	return &probes->by_clause[clause - probes->script->clauses.items];
}

void probes_forget_clauses(struct script_probes *probes)
{
	for (size_t i = 0; probes->by_clause && i < probes->script->clauses.count; i++)
		vec_free(&probes->by_clause[i]);
	free(probes->by_clause);
	map_free_with_values(&probes->arguments);
}

static const char *common_argument(struct script_probes *probes, const struct script_clause *clause,
                                   uint64_t index, struct script_argument *out, struct error *err)
{
	const probe_vec *enabled = probes_of_clause(probes, clause);
	const struct probe *first = NULL;

	vec_foreach (each, enabled) {
		const struct probe *probe = *each;

		/* A part is planted only if its arguments are where its function's are. */
		if (probe->code.is_part && probe->code.copy_of)
			continue;
		const char *const *names = probe->names;
		struct script_argument found = {0};
		struct error why;

		if (!probe_argument(probe, index, &found, &why)) {
			error_set(err, "args[%" PRId64 "] cannot be used in %s:%s:%s:%s: %s",
			          (int64_t)index, names[0], names[1], names[2], names[3],
			          why.message);
			return "D_ARGS_IDX";
		}
		if (first && !same_argument(out, &found)) {
			error_set(
			        err,
			        "args[%" PRIu64
			        "] differs between %s:%s and %s:%s; give each a clause of its own",
			        index, first->names[VM_FUNCTION], first->names[VM_NAME],
			        names[VM_FUNCTION], names[VM_NAME]);
			return "D_ARGS_MULTI";
		}
		first = first ? first : probe;
		*out = found;
	}
	if (first)
		return NULL;
	/* The probes are still to be loaded. A static probe's arguments need no types. */
	if (named_provider(probes, clause->descriptions) == &usdt_provider &&
	    index < USDT_ARGUMENTS_MAX) {
		snprintf(out->expression, sizeof(out->expression), "__argument(%" PRIu64 ")",
		         index);
		return NULL;
	}
	error_set(err, "the types of args[] are in a library that is not loaded yet; name its file "
	               "with -x loads=PATH, or use arg0 to arg9");
	return "D_ARGS_NONE";
}

/* The answers are cached, since a clause may have thousands of probes and use args[] thousands of
 * times. */
static const char *argument(void *context, const struct script_clause *clause, uint64_t index,
                            struct script_argument *out, struct error *err)
{
	struct script_probes *probes = context;

	if (probes->asked_clause != clause)
		map_free_with_values(&probes->arguments);
	probes->asked_clause = clause;
	const struct script_argument *known = map_get(&probes->arguments, index);
	const char *tag = known ? NULL : common_argument(probes, clause, index, out, err);

	if (known)
		*out = *known;
	else if (!tag)
		map_put(&probes->arguments, index, mem_dup(out, sizeof(*out)));
	return tag;
}

/* Refuses override() only if it works in none of the clause's probes. If it works in some, a
 * predicate may pick those, and in the others it faults at run time. */
static const char * override(void *context, const struct script_clause *clause, struct error *err)
{
	struct script_probes *probes = context;
	const struct probe *refused = NULL;

	for (const struct script_description *each = clause->descriptions; each; each = each->next)
		if (!probes_matched(probes, each))
			return NULL; /* its probes are still to come */
	const probe_vec *enabled = probes_of_clause(probes, clause);

	vec_foreach (probe, enabled) {
		if (probe_can_override(*probe))
			return NULL;
		refused = refused ? refused : *probe;
	}
	if (!refused)
		return NULL;
	error_set(err, "override() cannot be used in %s:%s:%s:%s: %s", refused->names[0],
	          refused->names[1], refused->names[2], refused->names[3],
	          refused->provider == &pid_provider && refused->code.moment == ON_ENTRY
	                  ? "in a Go function, use the return probe"
	                  : "it sets the result of a call, so use it at " WHERE_OVERRIDE_WORKS);
	return "D_ACT_PROBE";
}

static void adapt(void *context, const struct script_clause *clause, int argument,
                  struct buffer *out)
{
	const struct script_probes *probes = context;

	for (const struct provider *const *each = providers_of(probes->script); *each; each++)
		if ((*each)->adapt)
			(*each)->adapt(clause, argument, out);
}

/* The bytes to set aside for probes in the shared state. A glob on functions gets extra room, since
 * it may match any number of them in a library that is loaded later. */
static uint32_t room_for_probes(const struct script_probes *probes)
{
	bool in_kernel = probes->script->options->in_kernel;
	uint64_t size = (in_kernel ? LEAST_ROOM_IN_KERNEL : LEAST_ROOM) +
	                sizeof(uint32_t) * probes->enablings;

	vec_foreach (probe, &probes->all)
		size += (*probe)->source == SOURCE_KERNEL ? ROOM_FOR_KERNEL_PROBE : ROOM_FOR_EACH;
	vec_foreach (clause, &probes->script->clauses) {
		for (const struct script_description *each = clause->descriptions; each;
		     each = each->next) {
			const char *function = each->parts[VM_FUNCTION];

			if (named_provider(probes, each) == &pid_provider &&
			    (!*function || strpbrk(function, "*?[")))
				return (uint32_t)MIN_OF(size + ROOM_FOR_PATTERNS, MOST_ROOM);
		}
	}
	return (uint32_t)MIN_OF(size, MOST_ROOM);
}

struct script_environment probes_environment(struct script_probes *probes, bool will_run)
{
	return (struct script_environment){.context = probes,
	                                   .match = match,
	                                   .argument = argument,
	                                   .override = override,
	                                   .adapt = adapt,
	                                   .probes_size = room_for_probes(probes),
	                                   .will_run = will_run,
	                                   .routines = probes->routine_texts.items,
	                                   .routine_count = probes->routine_texts.count};
}
