/* Keeping the agent's clock the same as the daemon's. */
#include <unistd.h>

#include "engine/private.h"
#include "tracer/proc/time_namespace.h"

/* The time-stamp counter is the same in every time namespace, and the monotonic clock is not. */
void clocks_align(const struct tracee *tracee)
{
	struct patch_set *patch_set = patch_set_of(tracee);

	if (patch_set->agent_mapping.config.use_counter || tracee->process->borrower)
		return;
	uint64_t lead_ns = (uint64_t)(time_namespace_offset_ns(tracee->tid) -
	                              time_namespace_offset_ns(getpid()));

	if (lead_ns == patch_set->agent_mapping.config.clock_lead_ns)
		return;
	patch_set->agent_mapping.config.clock_lead_ns = lead_ns;
	agent_mapping_update(&patch_set->agent_mapping, &patch_set->memory, clock_lead_ns);
}
