/* Leaving a process as it was found. */
#include <linux/futex.h>
#include <sys/syscall.h>

#include "engine/private.h"
#include "tracer/restart/stubs.h"

static void clear_slot_pointer(struct tracee *tracee)
{
	struct cpu *cpu = tracee_cpu(tracee);

	if (space_of(tracee)->is_unrestored ||
	    !agent_mapping_holds(&patch_set_of(tracee)->agent_mapping, cpu_slot(cpu)))
		return;
	cpu_slot(cpu) = 0;
	tracee->cpu_changed = true;
	tracee_flush(tracee);
}

void detach_tracee(struct tracee *tracee)
{
	struct injector injector = {.space = space_of(tracee)};

	clear_slot_pointer(tracee);
	if (!injector.space->is_unrestored)
		sigtrap_end_in(&injector, tracee);
	injector_end(&injector);
	waits_hand_over(tracee);
	tracee_flush(tracee);
	if (stop_detach(tracee->tid, 0))
		tracee_destroy(tracee, false);
	else
		tracee->exiting = true; /* it was killed, and must still be waited for */
}

/* The process is left as it would be by a daemon that had died. */
static void give_up(struct space *space)
{
	struct engine *engine = space->engine;
	pid_t pid = space->processes.items[0]->pid;

	engine_warn(engine, pid,
	            "could not restore process %d, since a write to its code failed: %s", pid,
	            space->patch_set.is_agentless
	                    ? "it will die if it meets one of the int3 probes, unless sonde can "
	                      "attach again first"
	                    : "its probes stay in, idle, until sonde next attaches to it");
	engine_post(engine, ENGINE_UNRESTORED, pid, 0);
	space->patch_set.agent_mapping.agent = 0;
	if (engine->detaching)
		engine->owner = engine->shared.arena.header->owner = FUTEX_OWNER_DIED;
}

static void take_out(struct space *space, const tracee_vec *threads)
{
	struct patch_set *patch_set = &space->patch_set;
	struct injector injector = {.space = space};
	struct places places = {0};

	places_find(&places, space);
	space->is_unrestored = !patch_set_remove_all(patch_set, &places.resumptions, injector_get,
	                                             &injector, &space->last_journal);
	injector_end(&injector);
	places_store(&places, space);
	if (space->is_unrestored) {
		give_up(space);
		return;
	}
	sigtrap_end(&injector);
	injector_end(&injector);
	if (patch_set->is_agentless)
		return;

	/* Once the agent has gone, nothing could tell its slots from the target's own GS. */
	patch_set->agent_mapping.config.use_slot_register = false;
	agent_mapping_update(&patch_set->agent_mapping, &patch_set->memory, use_slot_register);
	vec_foreach (each, threads) {
		struct tracee *tracee = *each;

		patch_set->pinned |= !tracee->held && tracee->process->wraps_trap;
		if (tracee->held)
			clear_slot_pointer(tracee);
	}
	struct injection *injection = patch_set->pinned ? NULL : injector_get(&injector, NULL);
	const struct process *process = threads->items[0]->process;
	bool stays = injection ? !patch_set_unmap(patch_set, injection) && !injection->broken
	                       : !confinement_allows(threads->items[0], SYS_rt_sigaction);

	if (stays && !process->muted)
		engine_warn(space->engine, process->pid,
		            "the code of process %d is restored, but sonde's memory stays mapped "
		            "there, unused: its seccomp filter may not allow the calls that would "
		            "remove it",
		            process->pid);
	injector_end(&injector);
	patch_set->agent_mapping.agent = 0;
}

/* A thread that is still in a stub, or may be, keeps them. */
static void wipe_stubs(struct space *space, const tracee_vec *threads)
{
	const struct memory *memory = &space->patch_set.memory;
	struct places places = {0};
	bool in_use = false;

	if (!stubs_are_left(memory, injector_room(threads->items[0])))
		return;
	vec_foreach (tracee, threads)
		in_use |= (*tracee)->passed_over_sp && (*tracee)->restart.transfer_stub;
	places_find(&places, space);
	vec_foreach (place, &places.resumptions)
		in_use |= stubs_contain(space->room, place->pc);
	places_store(&places, space);
	if (!in_use)
		stubs_wipe(memory, space->room);
}

void detach_space(struct space *space)
{
	space->references++;
	space->errands = ERRAND_RELEASE;

	/* A thread in vfork cannot be touched until its child has gone, so children get a while. */
	space->sparing_vforks = !space->stall.is_overdue;
	if (hold_space(space, HOLD_TO_REMOVE) == HOLD_LATER) {
		space_release(space);
		return;
	}
	space->sparing_vforks = false;
	tracee_vec threads = space_threads(space);

	vec_foreach (process, &space->processes)
		if (!(*process)->muted && !(*process)->ending)
			calls_list(*process, &(*process)->last_calls);
	if (is_probed(space) && threads.count)
		take_out(space, &threads);
	if (threads.count)
		wipe_stubs(space, &threads);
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
