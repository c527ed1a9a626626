/* System calls of ours in a space, by way of whichever thread is held. */
#include "base/clock.h"
#include "engine/private.h"

uint64_t injector_room(const struct tracee *tracee)
{
	struct space *space = space_of(tracee);

	if (!space->room)
		space->room = injection_room_of(&space->patch_set.memory, tracee->tid);
	return space->room;
}

struct injection *injector_use(struct injector *injector, struct tracee *tracee, struct error *err)
{
	struct space *space = injector->space;

	if (injector->tracee == tracee)
		return &injector->injection;
	injector_end(injector);
	tracee_flush(tracee);
	if (!injection_begin(&injector->injection, tracee->tid, &space->patch_set.memory,
	                     injector_room(tracee), &tracee->process->filters, err))
		return NULL;
	injector->tracee = tracee;
	space->engine->injecting_since_ns = clock_now_ns();
	tracee->cpu = injector->injection.saved;
	tracee->has_cpu = true;
	return &injector->injection;
}

struct injection *injector_get(void *context, struct error *err)
{
	struct injector *injector = context;

	if (injector->tracee)
		return &injector->injection;
	error_set(err, "the process has ended");
	vec_foreach (process, &injector->space->processes)
		vec_foreach (tracee, &(*process)->threads)
			if ((*tracee)->held && injector_use(injector, *tracee, err))
				return &injector->injection;
	return NULL;
}

void injector_end(struct injector *injector)
{
	struct tracee *tracee = injector->tracee;

	if (tracee && !injection_end(&injector->injection, &tracee->group_stopped))
		tracee->held = tracee->stopped = false; /* the pump will find how it ends */
	injector->tracee = NULL;
	injector->space->engine->injecting_since_ns = 0;
}
