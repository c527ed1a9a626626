/* The steps of an errand that change the target: mapping memory, and planting what was planned. */
#include "engine/tasks/space_task.h"

enum {
	FEW_UNITS =
	        128 /* are staged while the threads stay stopped, which saves stopping them twice */
};

static bool install_agent(struct injector *injector, struct error *err)
{
	struct space *space = injector->space;
	struct agent_mapping *agent_mapping = &space->patch_set.agent_mapping;
	tracee_vec threads = space_threads(space);

	agent_mapping->config.use_slot_register = true;
	vec_foreach (tracee, &threads)
		if ((*tracee)->held && cpu_slot(tracee_cpu(*tracee)))
			agent_mapping->config.use_slot_register = false;
	vec_free(&threads);
	struct injection *injection = injector_get(injector, err);

	if (!injection || !confinement_fits_agent(injector, err) ||
	    !agent_mapping_install(agent_mapping, injection, &space->engine->shared,
	                           !space->engine->has_agents, err))
		return false;
	space->engine->has_agents = true;
	return true;
}

void planting_prepare_threads(struct space *space)
{
	tracee_vec threads = space_threads(space);

	vec_foreach (tracee, &threads) {
		if (!(*tracee)->held)
			continue;
		tracee_give_slot(*tracee);
		tracee_flush(*tracee);
		if ((*tracee)->is_new)
			tracee_life(*tracee, LIFE_THREAD_STARTED, 0);
		(*tracee)->is_new = false;
	}
	vec_free(&threads);
}

/* A thread that was being made as we attached is not seized with its parent. */
enum holding planting_hold(struct space *space, enum hold_purpose purpose)
{
	enum holding holding = hold_space(space, purpose);

	while (holding == HOLD_DONE && space->needs_rescan) {
		size_t before = space->engine->tracees.count;

		attach_threads(space->processes.items[0], NULL);
		space->needs_rescan = space->engine->tracees.count != before;
		holding = hold_space(space, purpose);
	}
	return holding;
}

/* Holds the threads. Unless that is done, it says how the errand goes on. */
static bool hold_or_leave(struct planning *planning, enum hold_purpose purpose)
{
	enum holding holding = planting_hold(planning->space, purpose);

	if (holding == HOLD_NOBODY)
		planning->step = STEP_CONCLUDE;
	return holding == HOLD_DONE;
}

static void fail(struct planning *planning)
{
	planning->has_failed = true;
	planning->step = STEP_CONCLUDE;
}

/* False if the errand goes on in another way. */
static bool map_memory(struct planning *planning)
{
	struct space *space = planning->space;
	struct injector injector = {.space = space};

	if (!is_probed(space) && !confinement_admits(space, &planning->error)) {
		fail(planning);
		return false;
	}
	if (!hold_or_leave(planning, HOLD_TO_PLANT))
		return false;
	bool mapped = (is_probed(space) || install_agent(&injector, &planning->error)) &&
	              change_allocate(&space->patch_set, injector_get, &injector, &planning->error);

	injector_end(&injector);
	planting_prepare_threads(space);
	if (mapped)
		return true;
	if (!is_probed(space))
		error_append(&planning->error, NO_AGENT_REMEDY);
	if (injector.injection.broken)
		planning->step = STEP_CONCLUDE;
	else
		fail(planning);
	return false;
}

static void stage(struct engine *engine, void *context)
{
	struct planning *planning = context;
	struct patch_set *patch_set = &planning->space->patch_set;

	(void)engine;
	planning->has_failed = !change_stage(&planning->change, patch_set, &planning->error);
	planning->will_trap = patch_set_will_trap(patch_set);
}

static size_t count_replacements(const struct patch_set *patch_set)
{
	size_t count = 0;

	vec_foreach (object, &patch_set->objects)
		count += (*object)->replacements.count;
	return count;
}

void planting_allocate(struct planning *planning)
{
	struct space *space = planning->space;

	if (!contexts_are_ready(planning))
		return;
	if (!(is_probed(space) && change_allocate(&space->patch_set, NULL, NULL, NULL)) &&
	    !map_memory(planning))
		return;
	if (space->holding && count_replacements(&space->patch_set) <= FEW_UNITS) {
		stage(space->engine, planning);
		planning->step = STEP_PLANT;
	} else {
		hold_release_space(space);
		planning_offload(planning, stage, STEP_PLANT);
	}
}

void planting_plant(struct planning *planning)
{
	struct space *space = planning->space;
	struct patch_set *patch_set = &space->patch_set;
	struct injector injector = {.space = space};
	struct places places = {0};

	if (planning->has_failed) {
		fail(planning);
		return;
	}
	change_reserve(patch_set);
	if (!hold_or_leave(planning, planning->will_trap ? HOLD_TO_PLANT_TRAPS : HOLD_TO_PLANT))
		return;
	if (planning->will_trap)
		sigtrap_begin(&injector);
	injector_end(&injector);
	planting_prepare_threads(space);
	contexts_catch_up(planning);
	places_find(&places, space);
	change_withdraw(&planning->change, patch_set, &places.resumptions);
	places_store(&places, space);
	change_plant(&planning->change, patch_set);
	if (planning->everything && planning->had_probes)
		calls_forget_unprobed(space);
	if (!patch_set->journal.traps)
		sigtrap_end(&injector);
	injector_end(&injector);
	planning->step = STEP_CONCLUDE;
}
