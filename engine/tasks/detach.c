#include "engine/tasks/detach.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include "engine/concerns/calls_in_flight.h"
#include "engine/concerns/confinement.h"
#include "engine/concerns/injector.h"
#include "engine/concerns/outside_writes.h"
#include "engine/concerns/sigtrap.h"
#include "engine/concerns/slots.h"
#include "engine/stops/lifetime.h"
#include "engine/tasks/hold_all.h"
#include "engine/tasks/resume_points.h"
#include "tracer/restart/stubs.h"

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

static void remove_probes(struct space *space, const tracee_vec *threads)
{
	struct patch_set *patch_set = &space->patch_set;
	struct injector injector = {.space = space};
	struct resume_points points = resume_points_find(space);

	space->is_unrestored = !patch_set_remove_all(patch_set, &points.resumptions, injector_get,
	                                             &injector, &space->last_journal);
	injector_end(&injector);
	resume_points_store(&points, space);
	if (space->is_unrestored) {
		give_up(space);
		return;
	}
	sigtrap_end(&injector);
	injector_end(&injector);
	if (patch_set->is_agentless)
		return;

	/* The slot registers are cleared now, since once the agent has gone nothing could tell our
	 * values from the target's own. */
	patch_set->agent_mapping.config.use_slot_register = false;
	agent_mapping_update(&patch_set->agent_mapping, &patch_set->memory, use_slot_register);
	vec_foreach (each, threads) {
		struct tracee *tracee = *each;

		patch_set->pinned |= !is_held(tracee) && tracee->process->sigtrap.has_stand_in;
		if (is_held(tracee))
			slots_clear_register(tracee);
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

/* The stubs stay if a thread is still in one, or may be. */
static void wipe_stubs(struct space *space, const tracee_vec *threads)
{
	const struct memory *memory = &space->patch_set.memory;
	bool in_use = false;

	if (!stubs_are_left(memory, injector_room(threads->items[0])))
		return;
	vec_foreach (tracee, threads)
		in_use |= (*tracee)->run == TRACEE_PASSED_OVER && (*tracee)->restart.transfer_stub;
	struct resume_points points = resume_points_find(space);

	vec_foreach (point, &points.resumptions)
		in_use |= stubs_contain(space->stub_room, point->pc);
	resume_points_store(&points, space);
	if (!in_use)
		stubs_wipe(memory, space->stub_room);
}

void detach_space(struct space *space)
{
	space->references++;
	space->tasks.goals = TASK_RELEASE;
	if (!space->hold.wants_all)
		outside_writes_check(space);
	if (hold_all(space, HOLD_TO_REMOVE) == HOLD_LATER) {
		space_release(space);
		return;
	}
	tracee_vec threads = {0};

	space_foreach_thread (tracee, space)
		if (!is_exiting(*tracee))
			vec_push(&threads, *tracee);
	vec_foreach (process, &space->processes)
		calls_in_flight_keep(*process);
	if (is_probed(space) && threads.count)
		remove_probes(space, &threads);
	if (threads.count)
		wipe_stubs(space, &threads);
	space->tasks.goals = 0;
	space->is_released = true;
	vec_foreach (tracee, &threads)
		if (is_held(*tracee))
			lifetime_let_go(*tracee);
	vec_free(&threads);
	space_release(space);
}
