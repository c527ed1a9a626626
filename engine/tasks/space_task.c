/* Errands: bringing an address space's probes up to date, while its threads mostly run.
 *
 * An errand goes in steps, which planning.h lists. Between them, while the worker has it or while
 * a thread cannot be stopped, the ptrace thread deals with stops and with other spaces' errands. */
#include <link.h>

#include "engine/tasks/space_task.h"
#include "tracer/proc/layout.h"

/* ---- The layout ---- */

static void read_layout(struct engine *engine, void *context)
{
	struct layout_reading *reading = context;

	(void)engine;
	reading->layout = layout_read(reading->tid, NULL);
}

/* The thread that it was read through may have ended meanwhile, and then showed no mappings. */
static bool take_layout(struct space *space, struct layout_reading *reading)
{
	const struct tracee *tracee = map_get(&space->engine->tracees, (uint64_t)reading->tid);
	bool is_sound = tracee && !tracee->exiting && space_of(tracee) == space;

	if (is_sound && reading->layout) {
		layout_release(space->layout);
		space->layout = reading->layout;
	} else {
		layout_release(reading->layout);
	}
	reading->layout = NULL;
	return is_sound;
}

void arm_refresh_layout(struct space *space)
{
	for (struct tracee *tracee; (tracee = space_any_thread(space));) {
		struct layout_reading reading = {tracee->tid, NULL};

		worker_run(space->engine, read_layout, &reading);
		if (take_layout(space, &reading))
			return;
	}
}

static bool is_listed(const struct layout *layout, const struct object *object)
{
	const struct layout_object *loaded = layout_find(layout, object->start);

	return loaded && loaded->start == object->start && loaded->image == object->image;
}

static void forget_object(struct space *space, struct object *object)
{
	for (size_t i = space->learnt.resolutions.count; i--;)
		if (patch_set_object_at(&space->patch_set,
		                        space->learnt.resolutions.items[i].resolver) == object)
			vec_swap_remove(&space->learnt.resolutions, i);
	patch_set_drop_object(&space->patch_set, object);
}

static void update_objects(struct space *space, struct planning *planning)
{
	struct patch_set *patch_set = &space->patch_set;
	size_t count;
	const struct layout_object *loaded = layout_objects(space->layout, &count);

	for (size_t i = patch_set->objects.count; i--;) {
		if (is_listed(space->layout, patch_set->objects.items[i]))
			continue;
		forget_object(space, patch_set->objects.items[i]);
		planning->unloaded = true;
	}
	for (size_t i = 0; i < count; i++)
		if (!patch_set_object_at(patch_set, loaded[i].start))
			patch_set_add_object(patch_set, loaded[i].image, loaded[i].start,
			                     loaded[i].end, loaded[i].bias);
}

/* ---- The steps ---- */

static bool is_awaited_by_thread(const struct space *space)
{
	vec_foreach (process, &space->processes)
		vec_foreach (tracee, &(*process)->threads)
			if ((*tracee)->awaited_errand > space->errands_done)
				return true;
	return false;
}

static void run_task(struct engine *engine, void *context)
{
	struct planning *planning = context;
	const struct download_patience patience = {images_may_download, planning};
	const struct download_patience *outer = download_set_own_patience(&patience);

	planning->task(engine, planning);
	download_set_own_patience(outer);
}

void planning_offload(struct planning *planning, engine_task *task, enum step next)
{
	planning->step = next;
	planning->task = task;
	planning->work.run = run_task;
	planning->work.context = planning;
	planning->work.is_urgent = next == STEP_PLANT || planning->space->is_fresh ||
	                           is_awaited_by_thread(planning->space);
	worker_submit(planning->space->engine, &planning->work);
}

void planning_hasten(struct planning *planning)
{
	struct space *space = planning->space;

	if (!space->processes.items[0]->awaits_armed)
		planning->is_before_trace = false;
	worker_hasten(space->engine, &planning->work);
}

static void read_planned_layout(struct engine *engine, void *planning)
{
	read_layout(engine, &((struct planning *)planning)->reading);
}

static bool has_trampolines(const struct space *space)
{
	vec_foreach (object, &space->patch_set.objects)
		if ((*object)->trampolines.count)
			return true;
	return false;
}

static void begin(struct space *space)
{
	struct planning *planning = mem_zalloc(sizeof(*planning));

	planning->space = space;
	planning->errands = space->errands;
	planning->number = ++space->errands_begun;
	planning->pid = space->processes.items[0]->pid;
	planning->everything = planning->answers_arm = space->errands & ERRAND_CHOOSE;
	planning->was_unwatched = !space->is_fresh && !has_trampolines(space);
	planning->is_fresh = space->is_fresh;
	planning->is_before_trace =
	        space->processes.items[0]->awaits_armed ||
	        (!space->engine->waiting.has_armed && !is_awaited_by_thread(space));
	planning->tails = space->new_tails;
	planning->resolutions = space->new_resolutions;
	planning->before = space->learnt;
	vec_unshare(&planning->before.tails);
	vec_unshare(&planning->before.resolutions);
	planning->step =
	        (space->errands & ERRAND_LAYOUT) || !space->layout ? STEP_READ_LAYOUT : STEP_PLAN;
	planning->work.done = true;
	space->errands = 0;
	space->new_tails = (tail_vec){0};
	space->new_resolutions = (resolution_vec){0};
	space->planning = planning;
	space->references++;
}

static void plan(struct planning *planning)
{
	struct space *space = planning->space;

	if (!space->layout) {
		planning->step = STEP_CONCLUDE;
		return;
	}
	if (space->engine->options.no_agent && !space->patch_set.is_agentless &&
	    !agentless_begin(space, &planning->error)) {
		planning->has_failed = true;
		planning->step = STEP_CONCLUDE;
		return;
	}
	update_objects(space, planning);
	planning->is_threaded = space->processes.items[0]->threads.count > 1;
	planning->layout = layout_retain(space->layout);
	planning->had_probes = is_probed(space);
	planning_offload(planning, choice_plan, STEP_ALLOCATE);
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

static void allocate(struct planning *planning)
{
	struct space *space = planning->space;

	if (patch_set_has_changes(&space->patch_set))
		planting_allocate(planning);
	else if (!planning->everything || !has_unwatched_thread(space) ||
	         planting_hold(space, HOLD_TO_PLANT) != HOLD_LATER)
		planning->step = STEP_CONCLUDE;
}

static void conclude(struct planning *planning)
{
	struct space *space = planning->space;

	if (planning->has_failed)
		vec_foreach (tail, &planning->tails)
			tail->followed = false;
	tails_publish(planning);
	tails_tell_parent(planning);
	planting_prepare_threads(space);
	space->errands_done = planning->number;
	space->stall =
	        (struct stall){0}; /* the step that stalled may have needed no hold in the end */

	/* A running target need not wait for the verdicts. A new one is not armed until they are
	 * in. */
	if (!space->is_fresh)
		hold_release_space(space);
	patch_set_abandon(&space->patch_set);
	change_tidy(&planning->change, &space->patch_set);
	planning->step = STEP_FINISH;
	if (planning->placements.count)
		planning_offload(planning, choice_report, STEP_FINISH);
}

/* A launched program is armed once the loader says that its libraries are all there. */
static void announce_armed(struct space *space, bool after_loader)
{
	int state = RT_CONSISTENT;

	if (space->loader_state)
		memory_read(&space->patch_set.memory, space->loader_state, &state, sizeof(state));
	if (space->watches_loader && (!after_loader || state != RT_CONSISTENT))
		return;
	space->is_fresh = false;
	vec_foreach (process, &space->processes) {
		if ((*process)->awaits_armed)
			engine_post(space->engine, ENGINE_ARMED, (*process)->pid, 0);
		(*process)->awaits_armed = false;
	}
}

static void free_planning(struct engine *engine, void *context)
{
	struct planning *planning = context;

	change_free(&planning->change);
	layout_release(planning->reading.layout);
	layout_release(planning->layout);
	learnt_free(&planning->before);
	vec_free(&planning->tails);
	vec_free(&planning->resolutions);
	vec_free(&planning->placements);
	vec_free(&planning->slots);
	if (planning->unloaded)
		images_tidy(engine);
	free(planning);
}

static void end(struct planning *planning)
{
	struct space *space = planning->space;

	space->planning = NULL;
	worker_run_later(space->engine, free_planning, planning);
	space_release(space);
}

/* The program ran while its first probes were planned, and may have loaded or unloaded objects. */
static void look_again(struct planning *planning)
{
	struct space *space = planning->space;
	bool answers_arm = planning->answers_arm;

	end(planning);
	space->errands |= ERRAND_LAYOUT;
	begin(space);
	space->planning->answers_arm |= answers_arm;
}

static void finish(struct planning *planning)
{
	struct space *space = planning->space;

	space->watches_loader &= !planning->has_failed;
	if (space->is_fresh && (planning->errands & ERRAND_LAYOUT))
		announce_armed(space, !planning->everything);
	hold_release_space(space);
	if (planning->was_unwatched && !planning->has_failed && has_trampolines(space) &&
	    !(space->errands & ERRAND_RELEASE)) {
		look_again(planning);
		return;
	}
	if (!waiting_on_errand(space, planning->answers_arm ? planning->number : 0,
	                       planning->has_failed ? &planning->error : NULL) &&
	    planning->has_failed)
		engine_warn(space->engine, planning->pid,
		            "some probes are missing in process %d: %.400s", planning->pid,
		            planning->error.message);
	end(planning);
}

static void take_step(struct planning *planning)
{
	switch (planning->step) {
	case STEP_READ_LAYOUT:
		planning->reading.tid = space_any_thread(planning->space)->tid;
		planning_offload(planning, read_planned_layout, STEP_TAKE_LAYOUT);
		break;
	case STEP_TAKE_LAYOUT:
		planning->step = take_layout(planning->space, &planning->reading)
		                         ? STEP_PLAN
		                         : STEP_READ_LAYOUT;
		break;
	case STEP_PLAN:
		plan(planning);
		break;
	case STEP_ALLOCATE:
		allocate(planning);
		break;
	case STEP_PLANT:
		planting_plant(planning);
		break;
	case STEP_CONCLUDE:
		conclude(planning);
		break;
	case STEP_FINISH:
		finish(planning);
		break;
	}
}

/* ---- The errands of all spaces ---- */

/* An errand is dropped when its space is to be let go, or has no thread left. Only the writing of
 * trampolines must be waited for, since their memory is about to be unmapped. */
static bool wind_up(struct space *space)
{
	struct planning *planning = space->planning;

	if (planning && planning->work.done) {
		end(planning);
		return true;
	}
	if (planning)
		planning->is_cancelled = true;
	if (!(space->errands & ERRAND_RELEASE) || !space_any_thread(space) ||
	    (planning && planning->step == STEP_PLANT) || !hold_may_begin(space))
		return false;
	detach_space(space);
	return true;
}

static bool is_ending(const struct space *space)
{
	return (space->errands & ERRAND_RELEASE) || space->is_released || !space_any_thread(space);
}

/* Takes steps for as long as there is nothing to wait for. False if it took none. */
static bool advance(struct space *space)
{
	bool moved = false;

	if (is_ending(space))
		return wind_up(space);
	if (!space->planning)
		begin(space);
	while (space->planning && space->planning->work.done && !is_ending(space) &&
	       hold_may_begin(space)) {
		take_step(space->planning);
		moved = true;
	}
	return moved;
}

bool arm_run_errand(struct engine *engine)
{
	if (engine->orphans.count)
		family_free_orphans(engine, false);
	for (size_t i = 0; i < engine->spaces.count; i++) {
		struct space *space =
		        engine->spaces.items[++engine->errand_turn % engine->spaces.count];

		if (!space->errands && !space->planning)
			continue;
		space->references++;
		bool moved = advance(space);

		space_release(space);
		if (moved)
			return true;
	}
	return false;
}

void arm_inherit(struct space *child, struct space *parent, bool is_followed)
{
	const struct planning *planning = parent->planning;

	patch_set_inherit(&child->patch_set, &parent->patch_set, is_followed && !planning);
	child->room = parent->room;
	contexts_inherit(&child->contexts, &parent->contexts);
	child->layout = parent->layout ? layout_retain(parent->layout) : NULL;
	if (!is_followed)
		return;
	child->forked_from = parent->processes.items[0]->pid;
	child->learnt =
	        planning && planning->step != STEP_FINISH ? planning->before : parent->learnt;
	vec_unshare(&child->learnt.tails);
	vec_unshare(&child->learnt.resolutions);
	if (planning || (parent->errands & (ERRAND_LAYOUT | ERRAND_CHOOSE)))
		child->errands = ERRAND_LAYOUT | ERRAND_CHOOSE;
	if (child->patch_set.agent_mapping.agent)
		agent_mapping_update(&child->patch_set.agent_mapping, &child->patch_set.memory,
		                     generation);
}
