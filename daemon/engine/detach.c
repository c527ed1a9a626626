/* Leaving a process as it was found. */
#include "base/clock.h"
#include "daemon/engine/private.h"
#include "tracer/remainder.h"

static const uint64_t vfork_patience_ns = NS_PER_S;

static void clear_slot_pointer(struct tracee *tracee)
{
	struct cpu *cpu = tracee_cpu(tracee);

	if (!residence_holds(&probes_of(tracee)->residence, cpu_slot(cpu)))
		return;
	cpu_slot(cpu) = 0;
	tracee->cpu_changed = true;
	tracee_flush(tracee);
}

void detach_tracee(struct tracee *tracee)
{
	struct injector injector = {.space = space_of(tracee)};

	clear_slot_pointer(tracee);
	sigtrap_end_in(&injector, tracee);
	injector_end(&injector);
	tracee_flush(tracee);
	if (stop_detach(tracee->tid, 0))
		tracee_destroy(tracee, false);
	else
		tracee->exiting = true; /* it was killed, and must still be waited for */
}

/* A thread in vfork cannot be touched until its child has gone, so children get a while. */
static void hold_for_good(struct space *space)
{
	space->sparing_vforks = true;
	hold_space(space, clock_now_ns() + vfork_patience_ns);
	space->sparing_vforks = false;
	hold_space(space, 0);
	space_settle_births(space->engine);
}

static void take_out(struct space *space, const tracee_vec *threads)
{
	struct probes *probes = &space->probes;
	struct injector injector = {.space = space};
	struct places places = {0};

	places_find(&places, space);
	probes_remove_all(probes, &places.resumptions);
	places_store(&places, space);
	sigtrap_end(&injector);
	injector_end(&injector);
	if (probes->is_bare)
		return;

	/* Once the agent has gone, nothing could tell its slots from the target's own GS. */
	probes->residence.config.use_gs = false;
	residence_update(&probes->residence, &probes->memory, use_gs);
	vec_foreach (each, threads) {
		struct tracee *tracee = *each;

		probes->pinned |= !tracee->held && tracee->process->wraps_trap;
		if (tracee->held)
			clear_slot_pointer(tracee);
	}
	struct injection *injection = probes->pinned ? NULL : injector_get(&injector, NULL);

	if (injection)
		probes_unmap(probes, injection);
	injector_end(&injector);
	probes->residence.agent = 0;
}

/* A thread that is still writing from the stub keeps it. */
static void wipe_remainder_stub(struct space *space, const struct tracee *any)
{
	const struct memory *memory = &space->probes.memory;
	struct places places = {0};
	bool in_use = false;

	if (!remainder_left_stub(memory, injector_room(any)))
		return;
	places_find(&places, space);
	vec_foreach (place, &places.resumptions)
		in_use |= remainder_is_in_stub(space->room, place->pc);
	places_store(&places, space);
	if (!in_use)
		remainder_wipe(memory, space->room);
}

void detach_space(struct space *space)
{
	space->references++;
	space->errands = 0;
	hold_for_good(space);
	tracee_vec threads = space_threads(space);

	vec_foreach (process, &space->processes)
		if (!(*process)->muted && !(*process)->ending)
			calls_list(*process, &(*process)->last_calls);
	if (is_probed(space) && threads.count)
		take_out(space, &threads);
	if (threads.count)
		wipe_remainder_stub(space, threads.items[0]);
	space->errands = 0;
	space->is_released = true;
	vec_foreach (tracee, &threads) {
		(*tracee)->leaving = true;
		if ((*tracee)->held)
			detach_tracee(*tracee);
	}
	vec_free(&threads);
	space_release(space);
}

static struct space *next_to_detach(struct engine *engine)
{
	space_settle_births(engine);
	vec_foreach (space, &engine->spaces)
		if (!(*space)->is_released && space_any_thread(*space))
			return *space;
	return NULL;
}

static void detach_all(struct engine *engine, void *context)
{
	uint64_t deadline_ns = 0;

	(void)context;
	engine->detaching = true;
	for (;;) {
		struct space *space = next_to_detach(engine);

		if (space) {
			detach_space(space);
			deadline_ns = 0;
			continue;
		}
		deadline_ns = deadline_ns ? deadline_ns : clock_now_ns() + vfork_patience_ns;
		if (!engine->tracees.count || clock_now_ns() >= deadline_ns)
			break;
		pump(engine, deadline_ns);
	}
	family_free_orphans(engine, true);
}

void engine_detach(struct engine *engine)
{
	engine_run_job(engine, detach_all, NULL);
}
