/* For BPF programs: the ids of tasks as sonde's user sees them, and whether a task is traced. */
#pragma once
#include "kernel/programs/program.h"
#include "kernel/programs/scope_data.h"

KERNEL_SETTINGS(struct scope_settings, scope);
KERNEL_MAP(scope_state, ARRAY, uint32_t, struct scope_state, 1, 0);
KERNEL_MAP(scope_targets, HASH, uint32_t, uint32_t, SCOPE_TARGETS_MAX, BPF_F_NO_PREALLOC);

enum {
	PID_LEVELS_MAX = 32
};

/* A task has a number in its own pid namespace and in each that holds that one. This function is
 * not static, so that the verifier goes through it only once. */
__noinline uint32_t scope_translate_pid(uint64_t address)
{
	const struct pid *pid = (const void *)address;
	uint32_t deepest = BPF_CORE_READ(pid, level);
	const char *numbers = (const char *)pid + bpf_core_field_offset(pid->numbers);

	for (uint32_t level = 1; level <= PID_LEVELS_MAX && level <= deepest; level++) {
		const struct upid *number =
		        (const void *)(numbers + level * bpf_core_type_size(struct upid));

		if (BPF_CORE_READ(number, ns, ns.inum) == scope.pid_namespace)
			return BPF_CORE_READ(number, nr);
	}
	return 0;
}

static __always_inline uint32_t scope_translate(uint64_t task)
{
	return scope_translate_pid((uint64_t)BPF_CORE_READ((struct task_struct *)task, thread_pid));
}

/* These give 0 for the idle task, and for one that is outside sonde's pid namespace. */
static __always_inline uint32_t scope_tid_of(uint64_t task)
{
	return scope.pid_namespace ? scope_translate(task)
	                           : BPF_CORE_READ((struct task_struct *)task, pid);
}

static __always_inline uint32_t scope_pid_of(uint64_t task)
{
	const struct task_struct *thread = (const void *)task;

	return scope.pid_namespace ? scope_translate((uint64_t)BPF_CORE_READ(thread, group_leader))
	                           : BPF_CORE_READ(thread, tgid);
}

static __always_inline uint32_t scope_tid(void)
{
	return scope.pid_namespace ? scope_translate(bpf_get_current_task())
	                           : (uint32_t)bpf_get_current_pid_tgid();
}

static __always_inline uint32_t scope_pid(void)
{
	return scope.pid_namespace ? scope_pid_of(bpf_get_current_task())
	                           : bpf_get_current_pid_tgid() >> 32;
}

/* Whether it is a launched command that has yet to exec. */
static __always_inline bool scope_is_waiting(uint32_t pid)
{
	if (!scope.launched || pid != scope.launched)
		return false;
	const struct scope_state *state = FIRST_VALUE(scope_state);

	return state && !state->has_launched;
}

static __always_inline bool scope_is_sonde(uint32_t pid)
{
	return pid == scope.daemon || pid == scope.command || scope_is_waiting(pid);
}

/* The whole system includes sonde itself. */
static __always_inline bool scope_has(uint32_t pid)
{
	return (scope.is_system || bpf_map_lookup_elem(&scope_targets, &pid)) &&
	       !scope_is_waiting(pid);
}

static __always_inline bool scope_has_current(void)
{
	return (scope.is_system && !scope.launched) || scope_has(scope_pid());
}
