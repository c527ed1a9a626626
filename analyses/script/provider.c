/* The list of providers, and the two that need nothing of a target's code: dtrace and profile. */
#include <string.h>

#include "analyses/script/provider.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/strings.h"
#include "sampler/sampler.h"

const struct provider *const providers[] = {
        &dtrace_provider, &profile_provider, &proc_provider,      &io_provider, &syscall_provider,
        &usdt_provider,   &pid_provider,     &plockstat_provider, NULL,
};

static void offer_dtrace(struct search *search)
{
	static const char *const names[] = {"BEGIN", "END", "ERROR"};

	for (uint32_t i = 0; i < ARRAY_SIZE(names); i++)
		search_offer(search, &(struct probe){.id = PROBE_BEGIN + i,
		                                     .names = {NULL, "", "", names[i]}});
}

const struct provider dtrace_provider = {.name = "dtrace", .offer = offer_dtrace};

/* What follows "tick-" or "profile-"; else NULL. */
static const char *rate_of(const char *name)
{
	bool known = starts_with(name, "tick-") || starts_with(name, "profile-");

	return known ? strchr(name, '-') + 1 : NULL;
}

static void offer_rate(struct search *search, const char *name, uint32_t id)
{
	struct probe probe = {.id = id,
	                      .names = {NULL, "", "", name},
	                      .source = *name == 't' ? SOURCE_TIMER : SOURCE_SAMPLER};

	if (rate_of(name) && script_parse_period(rate_of(name), &probe.number) &&
	    probe.number >= NS_PER_S / SAMPLER_HZ_MAX)
		search_offer(search, &probe);
}

/* A script may name any rate. A glob matches only the rates that are listed here. */
static void offer_profile(struct search *search)
{
	static const char *const usual[] = {
	        "profile-97",   "profile-199",  "profile-499", "profile-997", "profile-1999",
	        "profile-4001", "profile-4999", "tick-1",      "tick-10",     "tick-100",
	        "tick-500",     "tick-1000",    "tick-5000"};
	const char *name = search->description->parts[VM_NAME];
	bool is_usual = false;

	for (uint32_t i = 0; i < ARRAY_SIZE(usual); i++) {
		offer_rate(search, usual[i], PROFILE_IDS + i);
		is_usual |= strcmp(usual[i], name) == 0;
	}
	if (!is_usual)
		offer_rate(search, name, 0);
}

static const char *explain_profile(const struct search *search, const probe_object_vec *objects,
                                   struct error *err)
{
	(void)objects;
	if (rate_of(search->description->parts[VM_NAME]))
		error_append(err, "; a rate is like 97, 10hz, 100ms or 5s, and at most %d a second",
		             SAMPLER_HZ_MAX);
	return NULL;
}

const struct provider profile_provider = {
        .name = "profile", .offer = offer_profile, .explain = explain_profile};

bool probe_needs_stop(const struct script *script, const struct probe *probe)
{
	if (!probe)
		return false;
	vec_foreach (clause, &probe->clauses)
		if (script->clauses.items[*clause].overrides)
			return true;
	return script->requests & (1U << VM_KERNEL_STACK | 1U << VM_STOP | 1U << VM_RAISE);
}
