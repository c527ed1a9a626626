/* Calls that a stop has cut short: the engine's side of tracer/restart/restart.h. */
#include <sys/syscall.h>

#include "engine/private.h"

static bool mend(struct tracee *tracee, int signal)
{
	struct restart *restart = &tracee->restart;

	restart->descriptor.may_ask = true;
	restart->avoids_restart_call = tracee->process->avoids_restart_call;
	bool changed = restart_mend(restart, tracee_cpu(tracee), &patch_set_of(tracee)->memory,
	                            tracee->tid, signal);

	tracee->cpu_changed |= changed;
	return changed;
}

bool waits_mend(struct tracee *tracee, int signal)
{
	bool changed = mend(tracee, signal);

	if (tracee->restart.descriptor.must_ask)
		stop_interrupt(tracee->tid); /* it can be asked only in a quiet stop */
	return changed;
}

bool waits_on_quiet(struct tracee *tracee)
{
	struct restart *restart = &tracee->restart;
	struct injector injector = {.space = space_of(tracee)};

	mend(tracee, 0);
	if (!restart->descriptor.must_ask)
		return true;
	descriptor_ask(&restart->descriptor, injector_use(&injector, tracee, NULL));
	injector_end(&injector);
	if (tracee->stopped)
		mend(tracee, 0);
	restart->descriptor.is_answered = restart->descriptor.must_ask = false;
	return tracee->stopped;
}

void waits_foresee(struct space *space)
{
	struct sleep_clocks clocks = {0};

	vec_foreach (process, &space->processes)
		vec_foreach (tracee, &(*process)->threads)
			if (!(*tracee)->stopped)
				restart_note_wait(&(*tracee)->restart, (*tracee)->tid, &clocks);
	sleep_clocks_free(&clocks);
}

void waits_hand_over(struct tracee *tracee)
{
	if (!tracee->restart.deadline_ns)
		return;
	confinement_refresh(tracee);
	bool may_poll =
	        confinement_allows(tracee, SYS_poll) && !tracee->process->avoids_restart_call;

	tracee->cpu_changed |=
	        restart_before_detach(&tracee->restart, tracee_cpu(tracee),
	                              &patch_set_of(tracee)->memory, tracee->tid, may_poll);
}
