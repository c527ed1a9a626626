/* What a provider of probes is. To add one, define it in a file of its own and list it in
 * provider.c, or for the kernel engine in kernel_providers/list.c. */
#pragma once
#include <signal.h>

#include "analyses/script/probes.h"
#include "engine/analysis.h"
#include "kernel/probes.h"
#include "symbols/btf/catalog.h"

struct error;
struct firing;

/* At one site, routines that keep notes run before or after those that fire. */
enum routine_stage {
	STAGE_BEFORE,
	STAGE_FIRING,
	STAGE_AFTER
};

/* A place of kernel_providers/places.h as its provider gives it, before the script is compiled. Its
 * strings are never freed. */
struct probe_place {
	struct kernel_site site;
	const char *routine; /* an expression or a block of D, or NULL */
	enum routine_stage stage;
	uint32_t key;
	bool is_for_any_task;
	struct btf_entry described; /* for the provider */
};

/* One description, being matched against one provider. */
struct search {
	struct script_probes *probes;
	const struct provider *provider;
	const struct script_description *description;
	const struct probe_object *object; /* or NULL */
	bool listing;
	/* The search enables nothing, and only looks for a name like a misspelt one. */
	bool suggesting;
	uint32_t clause;
	pid_t pid; /* the number after the provider's name, as in pid1234 */
};

/* Whether a part of the description matches that name. */
bool search_matches(const struct search *search, enum vm_name_part part, const char *name);

/* Like search_matches, for the provider of an object's probes. Give its name without the pid. */
bool search_matches_provider(const struct search *search, const char *name);

/* Enables a copy of the probe if the description matches it. The provider's name may be left NULL.
 * A probe that lies in no object may have a fixed id, below FIRST_FREE_PROBE_ID. */
void search_offer(struct search *search, const struct probe *probe);

/* Like search_offer, for an event that DTrace sees inside the kernel. Scripts may name a place in
 * the kernel, as in io:genunix::start or proc::proc_exit:exit, so any function is accepted
 * there. */
void search_offer_event(struct search *search, const struct probe *probe);

/* Enables a copy of a probe that the provider has matched by rules of its own. */
void search_accept(struct search *search, const struct probe *probe);

struct call_planning {
	const struct script *script;
	struct script_probes *probes;
	struct script_root *root;
	struct call_wishes *wishes;
};

/* Whether a clause of the probe needs its thread to be stopped in the system call. Accepts NULL. */
bool probe_needs_stop(const struct script *script, const struct probe *probe);

/* Whether a routine of a kernel's probe can be compiled against this kernel's types. */
bool search_check_routine(const struct search *search, const char *routine, struct error *err);

/* Any callback may be NULL. */
struct provider {
	const char *name; /* NULL if each object names its own */

	void (*offer)(struct search *search);           /* the probes that lie in no object */
	void (*offer_in_object)(struct search *search); /* its module has matched already */

	/* Makes it a provider of the kernel's. Appends the places of a probe that has matched, or
	 * says why this kernel cannot give it. */
	bool (*place)(const struct search *search, const struct probe *probe, probe_place_vec *out,
	              struct error *err);

	/* The D text of args[0] and on, separated by ";", in terms of arg0 to arg9. */
	const char *(*arguments)(const struct probe *probe);

	/* Replaces `arguments` in a provider whose types must be looked up. */
	bool (*argument)(const struct probe *probe, uint64_t index, struct script_argument *out,
	                 struct error *err);

	/* Whether override() works in a probe in an object. */
	bool (*can_override)(const struct probe *probe);

	/* Appends to err why a description that names this provider matched nothing. Returns the
	 * error's tag, or NULL for the usual one. A provider of the kernel's returns NULL only if
	 * it has nothing to say. */
	const char *(*explain)(const struct search *search, const probe_object_vec *objects,
	                       struct error *err);

	/* Whether it is no error that the description matches nothing. */
	bool (*excuses)(const struct script_description *description);

	/* As in struct script_environment. */
	void (*adapt)(const struct script_clause *clause, int argument, struct buffer *out);

	/* Says what its probes need of system calls, and how they fire inside the target. */
	void (*plan_calls)(const struct call_planning *planning);

	/* These get the engine's events, and fire probes with firing_fire
	 * (analyses/script/firing.h). */
	void (*system_call)(struct firing *firing, const struct system_call *call);
	void (*signal)(struct firing *firing, const siginfo_t *info);
	void (*life)(struct firing *firing, enum life_event event, long detail);
};

extern const struct provider *const providers[], *const kernel_providers[]; /* end with NULL */

static inline const struct provider *const *providers_of(const struct script *script)
{
	return script->options->in_kernel ? kernel_providers : providers;
}

extern const struct provider dtrace_provider, profile_provider, syscall_provider, proc_provider,
        io_provider, pid_provider, plockstat_provider, usdt_provider;

static inline bool probe_can_override(const struct probe *probe)
{
	return probe->source == SOURCE_SYSTEM_CALLS ||
	       (probe->provider->can_override && probe->provider->can_override(probe));
}

/* The first fixed id of each provider that has them. */
enum {
	PROFILE_IDS = 10,
	PROC_IDS = 50,
	IO_IDS = 90,
	SYSCALL_IDS = 100
};

static inline uint32_t syscall_probe_id(long number, bool returning)
{
	return SYSCALL_IDS + 2 * (uint32_t)number + returning;
}

/* Whether any of the objects declares static probes under a provider that matches the glob. */
bool usdt_has_provider(const probe_object_vec *objects, const char *glob);
