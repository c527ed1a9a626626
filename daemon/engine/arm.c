/* Errands: bringing an address space's probes up to date, while its threads mostly run. */
#include <link.h>

#include "daemon/engine/planning.h"
#include "tracer/layout.h"

struct reading {
	pid_t tid;
	struct layout *layout;
};

static void read_layout(struct engine *engine, void *context)
{
	struct reading *reading = context;

	(void)engine;
	reading->layout = layout_read(reading->tid, NULL);
}

static bool is_listed(const struct layout *layout, const struct object *object)
{
	const struct layout_object *loaded = layout_find(layout, object->start);

	return loaded && loaded->start == object->start && loaded->image == object->image;
}

static void forget_object(struct space *space, struct object *object)
{
	for (size_t i = space->resolutions.count; i--;)
		if (probes_object_at(&space->probes, space->resolutions.items[i].resolver) ==
		    object)
			vec_swap_remove(&space->resolutions, i);
	probes_drop_object(&space->probes, object);
}

static void update_objects(struct space *space, struct planning *planning)
{
	struct probes *probes = &space->probes;
	size_t count;
	const struct layout_object *loaded = layout_objects(space->layout, &count);

	for (size_t i = probes->objects.count; i--;) {
		if (is_listed(space->layout, probes->objects.items[i]))
			continue;
		forget_object(space, probes->objects.items[i]);
		planning->unloaded = true;
	}
	for (size_t i = 0; i < count; i++)
		if (!probes_object_at(probes, loaded[i].start))
			probes_add_object(probes, loaded[i].image, loaded[i].start, loaded[i].end,
			                  loaded[i].bias);
}

/* The thread that it is read through may end meanwhile, and then shows no mappings. */
void arm_refresh_layout(struct space *space)
{
	for (struct tracee *tracee; (tracee = space_any_thread(space));) {
		struct reading reading = {tracee->tid, NULL};

		engine_offload(space->engine, read_layout, &reading);
		tracee = map_get(&space->engine->tracees, (uint64_t)reading.tid);
		if (tracee && !tracee->exiting && space_of(tracee) == space) {
			if (reading.layout) {
				layout_release(space->layout);
				space->layout = reading.layout;
			}
			return;
		}
		layout_release(reading.layout);
	}
}

static void add_constants(struct space *space)
{
	struct residence *residence = &space->probes.residence;

	vec_foreach (analysis, &space->engine->analyses) {
		if (!analysis->constants || residence->config.constants[analysis->kind])
			continue;
		residence->config.constants[analysis->kind] =
		        (const void *)(residence->agent + residence_add(residence,
		                                                        analysis->constants,
		                                                        analysis->constants_size));
		residence_update(residence, &space->probes.memory, constants);
	}
}

static bool install_agent(struct injector *injector, struct error *err)
{
	struct space *space = injector->space;
	struct residence *residence = &space->probes.residence;
	tracee_vec threads = space_threads(space);

	residence->config.use_gs = true;
	vec_foreach (tracee, &threads)
		if ((*tracee)->held && cpu_slot(tracee_cpu(*tracee)))
			residence->config.use_gs = false;
	vec_free(&threads);
	struct injection *injection = injector_get(injector, err);

	if (!injection || !residence_install(residence, injection, &space->engine->shared,
	                                     !space->engine->has_agents, err))
		return false;
	space->engine->has_agents = true;
	return true;
}

static void prepare_threads(struct space *space)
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
static bool hold_every_thread(struct space *space)
{
	bool alive = hold_space(space, 0);

	while (alive && space->needs_rescan) {
		size_t before = space->engine->tracees.count;

		attach_threads(space->processes.items[0], NULL);
		space->needs_rescan = space->engine->tracees.count != before;
		alive = hold_space(space, 0);
	}
	return alive;
}

static bool commit(struct space *space, const struct planning *planning, struct error *err)
{
	struct probes *probes = &space->probes;
	struct injector injector = {.space = space};
	struct places places = {0};
	bool alive = hold_every_thread(space);

	space_settle_births(space->engine);
	bool ok = alive &&
	          (probes->residence.agent || probes->is_bare || install_agent(&injector, err));

	if (ok)
		add_constants(space);
	ok = ok && probes_prepare(probes, injector_get, &injector, err);
	if (ok && probes_will_trap(probes))
		sigtrap_begin(&injector);
	injector_end(&injector);
	prepare_threads(space);
	if (!ok) {
		probes_abandon(probes);
		return !alive || injector.injection.broken;
	}
	places_find(&places, space);
	probes_withdraw(probes, &places.resumptions);
	places_store(&places, space);
	probes_plant(probes);
	if (planning->everything && planning->had_probes)
		calls_forget_unprobed(space);
	if (!probes->journal.traps)
		sigtrap_end(&injector);
	injector_end(&injector);
	return true;
}

/* Where the agent cannot be put in, all is planned again without it. */
static bool commit_first(struct space *space, struct planning *planning, struct error *err)
{
	struct error why;

	if (!bare_is_forced(space, &why) && commit(space, planning, &why))
		return true;
	probes_abandon(&space->probes);
	if (space->probes.residence.agent || !bare_begin(space, &why)) {
		if (err)
			*err = why;
		return false;
	}
	planning->everything = true;
	planning->placements.count = planning->resolutions.count = planning->done = 0;
	engine_offload(space->engine, choice_plan, planning);
	return !probes_have_changes(&space->probes) || commit(space, planning, err);
}

/* A launched program is armed once the loader says that its libraries are all there. */
static void announce_armed(struct space *space, bool after_loader)
{
	int state = RT_CONSISTENT;

	if (space->loader_state)
		memory_read(&space->probes.memory, space->loader_state, &state, sizeof(state));
	if (space->watches_loader && (!after_loader || state != RT_CONSISTENT))
		return;
	space->is_fresh = false;
	vec_foreach (process, &space->processes) {
		if ((*process)->awaits_armed)
			engine_post(space->engine, ENGINE_ARMED, (*process)->pid, 0);
		(*process)->awaits_armed = false;
	}
}

/* Threads that must begin to stop at system calls need a stop first. */
static bool has_unwatched_thread(const struct space *space)
{
	vec_foreach (process, &space->processes)
		vec_foreach (tracee, &(*process)->threads)
			if (!(*tracee)->watched && syscalls_are_watched(*tracee))
				return true;
	return false;
}

static bool plan_and_commit(struct space *space, struct planning *planning, struct error *err)
{
	struct engine *engine = space->engine;
	bool ok = true;

	space_settle_births(engine);
	update_objects(space, planning);
	planning->layout = layout_retain(space->layout);
	planning->had_probes = is_probed(space);
	engine_offload(engine, choice_plan, planning);
	if (probes_have_changes(&space->probes))
		ok = planning->had_probes ? commit(space, planning, err)
		                          : commit_first(space, planning, err);
	else if (planning->everything && has_unwatched_thread(space))
		hold_every_thread(space);
	if (!ok)
		vec_foreach (tail, &planning->tails)
			tail->followed = false;
	tails_publish(planning);
	layout_release(planning->layout);
	return ok;
}

/* Runs its errands. */
static bool arm_space(struct space *space, struct error *err)
{
	unsigned errands = space->errands, errand = ++space->errands_begun;
	struct planning planning = {.space = space,
	                            .everything = errands & ERRAND_CHOOSE,
	                            .is_fresh = space->is_fresh,
	                            .tails = space->new_tails,
	                            .resolutions = space->new_resolutions};
	bool ok = true;

	space->errands = 0;
	space->new_tails = (tail_vec){0};
	space->new_resolutions = (resolution_vec){0};
	space->references++;
	if ((errands & ERRAND_LAYOUT) || !space->layout)
		arm_refresh_layout(space);
	if (space->layout && space->processes.count) {
		planning.pid = space->processes.items[0]->pid;
		planning.is_threaded = space->processes.items[0]->threads.count > 1;
		ok = plan_and_commit(space, &planning, err);
	}
	prepare_threads(space);
	space->errands_done = errand;

	/* A running target need not wait for the verdicts. A new one is not armed until they are
	 * in. */
	if (!space->is_fresh)
		hold_release_space(space);
	if (planning.placements.count && space_any_thread(space))
		engine_offload(space->engine, choice_report, &planning);
	space->watches_loader &= ok;
	if (space->is_fresh && (errands & ERRAND_LAYOUT))
		announce_armed(space, !planning.everything);
	hold_release_space(space);
	vec_free(&planning.tails);
	vec_free(&planning.resolutions);
	vec_free(&planning.placements);
	vec_free(&planning.slots);
	space_release(space);
	return ok;
}

bool arm_run_errand(struct engine *engine)
{
	struct error err;

	space_settle_births(engine);
	if (engine->orphans.count)
		family_free_orphans(engine, false);
	for (size_t i = 0; i < engine->spaces.count; i++) {
		struct space *space =
		        engine->spaces.items[++engine->errand_turn % engine->spaces.count];
		struct tracee *tracee = space->errands ? space_any_thread(space) : NULL;

		if (!tracee)
			continue;
		pid_t pid = tracee->process->pid;

		if (space->errands & ERRAND_RELEASE)
			detach_space(space);
		else if (!arm_space(space, &err))
			engine_warn(engine, pid, "some probes are missing in process %d: %.400s",
			            pid, err.message);
		return true;
	}
	return false;
}

struct arming {
	struct error *err;
	bool ok;
};

static void arm_all(struct engine *engine, void *context)
{
	struct arming *arming = context;
	VEC(struct space *) spaces = {0};

	space_settle_births(engine);
	vec_foreach (space, &engine->spaces) {
		(*space)->references++;
		vec_push(&spaces, *space);
	}
	vec_foreach (each, &spaces) {
		struct space *space = *each;
		const struct tracee *tracee = space_any_thread(space);

		if (tracee && !tracee->process->launched && !tracee->leaving &&
		    !(space->errands & ERRAND_RELEASE)) {
			space->errands |= ERRAND_LAYOUT | ERRAND_CHOOSE;
			arming->ok &= arm_space(space, arming->ok ? arming->err : NULL);
		}
		space_release(space);
	}
	vec_free(&spaces);

	/* The caller expects verdicts, even for a process that has just replaced its program. */
	for (size_t left = engine->spaces.count; left && arm_run_errand(engine);)
		left--;
}

bool engine_arm(struct engine *engine, struct error *err)
{
	struct arming arming = {err, true};

	engine_run_job(engine, arm_all, &arming);
	return arming.ok;
}
