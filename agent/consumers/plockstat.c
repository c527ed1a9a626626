#include "agent/consumers/plockstat.h"

#include "agent/consumer.h"
#include "agent/consumers/plockstat_rules.h"

static bool plockstat_read(const struct plockstat_firing *firing, void *out, uint64_t addr,
                           size_t size)
{
	return agent_read(firing->hit, out, addr, size) == size;
}

bool plockstat_fires(const struct hit *hit, bool is_entry, uint64_t detail,
                     struct plockstat_call calls[PLOCKSTAT_EVENTS],
                     uint64_t args[PLOCKSTAT_ARGUMENTS])
{
	enum plockstat_event event = plockstat_event_of(detail);
	struct plockstat_firing firing = {.hit = hit,
	                                  .event = event,
	                                  .probe.id = (uint32_t)detail,
	                                  .call = &calls[event],
	                                  .tid = (uint32_t)hit->tid,
	                                  .sp = return_address_place(registers_sp(hit->regs))};

	firing.args = args;
	if (!is_entry)
		return plockstat_leave(&firing, (int)registers_result(hit->regs));
	return plockstat_enter(&firing, hit->site->address, *(const uint64_t *)firing.sp,
	                       registers_argument(hit->regs, 0), registers_argument(hit->regs, 1));
}
