#include "agent/system_calls.h"

#include <linux/sched.h>

#include "agent/private.h"
#include "agent/tripwires.h"

static bool opens_memory(const struct hit *hit, uint64_t number)
{
	char path[MEMORY_PATH_SIZE];
	uint64_t addr = call_path_to_write(number, registers_syscall_argument(hit->regs, 0),
	                                   registers_syscall_argument(hit->regs, 1),
	                                   registers_syscall_argument(hit->regs, 2));

	return addr && path_is_of_memory(path, agent_read(hit, path, addr, sizeof(path)));
}

/* Whether the engine or a listener must see the call from a stop. */
static bool needs_stop(const struct hit *hit, uint64_t number)
{
	const struct stopped_calls *stopped = &agent_config.call_listeners.stopped;
	uint64_t first = registers_syscall_argument(hit->regs, 0), flags = 0;

	if (number == __NR_clone3)
		return agent_read(hit, &flags, first, sizeof(flags)) != sizeof(flags) ||
		       (flags & CLONE_UNTRACED) || call_set_has(&stopped->always, number);
	return number >= CALL_LIMIT || number == __NR_rt_sigreturn ||
	       call_set_has(&stopped->always, number) ||
	       ((agent_config.forbidden_calls & FORBIDS_OTHERS) &&
	        call_set_has(&stopped->if_confined, number)) ||
	       call_may_add_code(number, first, registers_syscall_argument(hit->regs, 2)) ||
	       opens_memory(hit, number) || tripwires_calls_to_watch(number, first);
}

static bool pass_before(struct hit *hit, enum call_hook role, uint64_t after)
{
	struct arena_system_call *call = &hit->thread->system_call;
	uint64_t number = registers_syscall_number(hit->regs);

	call->after = 0;
	if (unlikely(role == CALL_HOOK_STOPPING || call->is_crowded || needs_stop(hit, number))) {
		call->needed_stop = (uint8_t)role;
		if (call->is_hooked)
			agent_ask_instance(hit, INSTANCE_ENGINE, ASK_WATCH_CALLS, (uint64_t[4]){1});
		return false;
	}
	if (unlikely(!call->is_hooked))
		return false;
	call->number = (uint32_t)number;
	call->after = after;
	return true;
}

/* A branch may lead here too, and so may a call whose return the daemon has reported. */
static bool pass_after(struct hit *hit, uint64_t after)
{
	struct arena_system_call *call = &hit->thread->system_call;

	if (call->after != after)
		return false;
	call->after = 0;
	return true;
}

bool system_calls_pass(struct hit *hit, uint32_t id, struct consumer *event)
{
	enum call_hook role = id >> CALL_HOOK_SHIFT;
	int32_t distance = (int32_t)(id << (32 - CALL_HOOK_SHIFT)) >> (32 - CALL_HOOK_SHIFT);
	uint64_t after = hit->site->address + (uint64_t)(int64_t)distance;

	if (!(role == CALL_HOOK_AFTER ? pass_after(hit, after) : pass_before(hit, role, after)))
		return false;
	event->moment = role == CALL_HOOK_AFTER ? ON_SYSTEM_RETURN : ON_SYSTEM_CALL;
	event->id = hit->thread->system_call.number % CALL_LIMIT;
	registers_set_pc(hit->regs, after);
	return true;
}
