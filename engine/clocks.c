/* Keeping the agent's clock the same as the daemon's. */
#include <unistd.h>

#include "engine/private.h"
#include "tracer/proc/time_namespace.h"

/* The time-stamp counter is the same in every time namespace, and the monotonic clock is not. */
void clocks_align(const struct tracee *tracee)
{
	struct probes *probes = probes_of(tracee);

	if (probes->residence.config.use_tsc || tracee->process->borrower)
		return;
	uint64_t lead_ns = (uint64_t)(time_namespace_offset_ns(tracee->tid) -
	                              time_namespace_offset_ns(getpid()));

	if (lead_ns == probes->residence.config.clock_lead_ns)
		return;
	probes->residence.config.clock_lead_ns = lead_ns;
	residence_update(&probes->residence, &probes->memory, clock_lead_ns);
}
