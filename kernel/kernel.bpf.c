/* Keeps the set of targets right as processes fork and exec. */
#include "kernel/programs/scope.h"

/* A process that is not followed may get the pid of a target that has ended. */
static long on_fork(void *context, struct kernel_event *event)
{
	uint64_t child = event->arguments[1];
	uint32_t pid = scope_pid_of(child);
	struct scope_state *state = FIRST_VALUE(scope_state);

	if (!state || !pid || pid != scope_tid_of(child))
		return 0;
	if (!scope.follows || !scope_has_current())
		bpf_map_delete_elem(&scope_targets, &pid);
	else if (bpf_map_update_elem(&scope_targets, &pid, &pid, BPF_ANY) < 0)
		__sync_fetch_and_add(&state->missed_children, 1);
	return 0;
}

static long on_exec(void *context, struct kernel_event *event)
{
	struct scope_state *state = FIRST_VALUE(scope_state);

	if (state && scope_pid() == scope.launched)
		state->has_launched = true;
	return 0;
}

KERNEL_EXPORTS(EXPORT(on_fork); EXPORT(on_exec))
