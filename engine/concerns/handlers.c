#include "engine/concerns/handlers.h"

#include <sys/syscall.h>

#include "engine/concerns/faults.h"
#include "engine/concerns/saved_contexts.h"
#include "engine/concerns/sigtrap.h"

enum {
	MOST_HANDLER_CALLS = 32
};

void handlers_on_birth(struct tracee *child, const struct tracee *parent, bool shares_memory)
{
	child->handlers.may_be_inside = parent->handlers.may_be_inside && !shares_memory;
	if (!shares_memory)
		faults_inherit(child, parent);
}

void handlers_on_delivery(struct tracee *tracee, int signal)
{
	tracee->handlers.may_be_inside = true;
	tracee->handlers.is_entering = tracee->process->sigtrap.is_tracked || tracee->faults.count;
	if (saved_contexts_on_delivery(tracee, signal))
		tracee->handlers.calls_to_return = MOST_HANDLER_CALLS;
}

void handlers_after_call(struct tracee *tracee)
{
	if (!tracee->handlers.calls_to_return)
		return;
	tracee->handlers.calls_to_return--;
	if (tracee->syscall.call.number == SYS_rt_sigreturn && saved_contexts_on_return(tracee))
		tracee->handlers.calls_to_return = 0;
}

void handlers_on_quiet(struct tracee *tracee)
{
	if (!tracee->handlers.is_entering)
		return;
	tracee->handlers.is_entering = false;
	faults_on_handler(tracee);
	sigtrap_on_handler(tracee);
}

void handlers_find_frames(struct tracee *tracee, uint64_t sp, signal_frame_vec *frames)
{
	size_t before = frames->count;

	if (tracee->handlers.may_be_inside)
		signal_frames_find(&patch_set_of(tracee)->memory, tracee->tid, sp, frames);
	tracee->handlers.may_be_inside = frames->count > before;
}
