/* The plockstat probes, at uprobes. */
#pragma once
#include "d/bpf/runtime/routine.h"

/* A function of BPF cannot return a struct. */
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#include "agent/consumers/plockstat_rules.h"
#pragma clang attribute pop

struct lock_call_key {
	uint64_t task, event;
};

KERNEL_MAP(lock_calls, LRU_HASH, struct lock_call_key, struct plockstat_call, 1, 0);

static bool plockstat_read(const struct plockstat_firing *firing, void *out, uint64_t addr,
                           size_t size)
{
	return !bpf_probe_read_user(out, size, (const void *)addr);
}

/* As its own process numbers it. */
INLINE uint32_t innermost_tid(void)
{
	const struct pid *pid =
	        BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), thread_pid);
	const struct upid *number =
	        (const void *)((const char *)pid + bpf_core_field_offset(pid->numbers) +
	                       (uint64_t)BPF_CORE_READ(pid, level) *
	                               bpf_core_type_size(struct upid));

	return BPF_CORE_READ(number, nr);
}

/* The end of a filter. It leaves the probe's arguments in the event, and says whether it fires. */
__noinline int filter_lock_call(struct kernel_event *event, uint64_t detail, uint64_t function,
                                uint64_t is_entry)
{
	if (!event)
		return false;
	struct lock_call_key key = {bpf_get_current_task(), plockstat_event_of(detail)};
	const struct plockstat_call *known = bpf_map_lookup_elem(&lock_calls, &key);
	struct plockstat_call call = known ? *known : (struct plockstat_call){0};
	struct plockstat_firing firing = {.event = plockstat_event_of(detail),
	                                  .probe.id = (uint32_t)detail,
	                                  .call = &call,
	                                  .args = event->arguments,
	                                  .tid = innermost_tid(),
	                                  .sp = event->stack};
	uint64_t return_address = 0;

	plockstat_read(&firing, &return_address, event->stack, sizeof(return_address));
	bool fires = is_entry ? plockstat_enter(&firing, function, return_address,
	                                        event->arguments[0], event->arguments[1])
	                      : plockstat_leave(&firing, (int)event->result);

	if (call.sp)
		bpf_map_update_elem(&lock_calls, &key, &call, BPF_ANY);
	else if (known)
		bpf_map_delete_elem(&lock_calls, &key);
	return fires;
}
