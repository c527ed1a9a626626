/* Asking the analyses what they want, and planning it. This runs on the worker. */
#include <link.h>
#include <string.h>

#include "breakpoints/code/code.h"
#include "engine/tasks/shadow_stack.h"
#include "engine/tasks/space_task.h"
#include "symbols/image.h"
#include "tracer/proc/layout.h"

enum {
	PROGRESS_EVERY = 256,
	BREAK_EVERY = 64,
};

pid_t choice_pid(const struct choice *choice)
{
	return choice->planning->pid;
}

const char *choice_path(const struct choice *choice)
{
	return choice->loaded->path;
}

bool choice_is_program(const struct choice *choice)
{
	return choice->loaded->is_program;
}

struct image *choice_image(struct choice *choice)
{
	return choice->loaded->image;
}

/* The vDSO is left alone: its code is the kernel's, and its end holds our stub. */
void choice_open_code(struct engine *engine, struct object *object)
{
	if (object->demands.code || !object->image || !strcmp(image_path(object->image), "[vdso]"))
		return;
	struct code *code = map_get(&engine->codes, image_serial(object->image));

	if (!code) {
		code = code_open(object->image);
		map_put(&engine->codes, image_serial(object->image), code);
	}
	object->demands.code = code;
}

static bool is_beyond_agentless(const struct space *space, const struct want *want)
{
	return space->patch_set.is_agentless && consumer_is_listed(want->consumer.kind);
}

void choice_want(struct choice *choice, const struct want *want)
{
	struct placement placement = {choice->object, *want};

	placement.want.instance = choice->instance;
	placement.want.may_trap |= planning_is_trap_only(choice->planning);
	vec_push(&choice->planning->placements, placement);
	if (is_beyond_agentless(choice->planning->space, want))
		return;
	choice_open_code(choice->planning->space->engine, choice->object);
	if (demands_add(&choice->object->demands, &placement.want) && want->semaphore)
		vec_push(&choice->object->next_semaphores, want->semaphore);
}

static struct want loader_want(uint64_t addr)
{
	return (struct want){.addr = addr, .consumer = {CONSUMER_ENGINE, ON_INSTRUCTION, 0}};
}

/* The notifier is a lone return, which may have no room for a jump. The calls of it always have,
 * and do as well. Only if they cannot all be found does it get an int3. */
static void want_notifier(struct choice *choice, uint64_t notifier)
{
	struct demands *demands = &choice->object->demands;
	struct want own = loader_want(notifier);
	address_vec callers = {0};

	choice_open_code(choice->planning->space->engine, choice->object);
	bool by_callers = demands_leave_out(demands, &own) &&
	                  code_find_callers(demands->code, notifier, &callers);

	vec_foreach (caller, &callers) {
		struct want want = loader_want(*caller);

		by_callers = by_callers && !demands_leave_out(demands, &want);
	}
	own.may_trap = demands_leave_out(demands, &own);
	for (size_t i = 0; i < (by_callers ? callers.count : 1); i++) {
		struct want want = by_callers ? loader_want(callers.items[i]) : own;

		choice_want(choice, &want);
	}
	vec_free(&callers);
}

/* The loader calls this empty function whenever it has mapped or unmapped something. */
static void watch_loader(struct choice *choice)
{
	struct image *img = choice->object->image;
	uint64_t base, size;

	/* Only the loader itself, or a static program, needs no other loader. */
	if (!img || (choice->loaded->is_program ? image_section(img, ".interp", &base, &size)
	                                        : !choice->loaded->is_loader))
		return;
	uint64_t notifier = image_lookup(img, "_dl_debug_state");

	if (!notifier)
		return;
	want_notifier(choice, notifier);
	if (choice->loaded->is_program)
		return;
	uint64_t debug = image_lookup(img, "_r_debug");

	choice->planning->space->watches_loader = true;
	choice->planning->space->loader_state =
	        debug ? debug + choice->object->bias + offsetof(struct r_debug, r_state) : 0;
}

static void choose(struct engine *engine, struct planning *planning,
                   const struct layout_object *loaded, bool again)
{
	struct choice choice = {planning, loaded,
	                        patch_set_object_at(&planning->space->patch_set, loaded->start),
	                        INSTANCE_ENGINE};
	bool any = false;

	if (!choice.object || (choice.object->is_chosen && !again))
		return;
	choice.object->is_chosen = true;
	object_clear_demands(choice.object);
	planning->chose = true;
	vec_foreach (analysis, &engine->analyses) {
		choice.instance = analysis->id;
		if (analysis->choose)
			analysis->choose(analysis->context, &choice);
		any |= analysis->choose != NULL;
	}
	choice.instance = INSTANCE_ENGINE;
	if (!any && !lookouts_need_agent(planning))
		return;
	watch_loader(&choice);
	lookouts_post(&choice);
	shadow_stack_watch(&choice);
}

/* See arch/x86_64/agent/go_signal.c. The handler that serves a plugin is another object's. */
static void mind_go_handlers(struct engine *engine, struct patch_set *patch_set)
{
	bool may_have_pads = false;

	vec_foreach (object, &patch_set->objects)
		may_have_pads |= (*object)->demands.units.count && image_is_go((*object)->image);
	if (!may_have_pads || engine->options.trap_only || patch_set->is_agentless)
		return;
	vec_foreach (object, &patch_set->objects) {
		struct image *img = (*object)->image;

		if (!img || !image_is_go(img))
			continue;
		choice_open_code(engine, *object);
		demands_mind_handler(&(*object)->demands,
		                     image_lookup(img, "runtime.sigtramp.abi0")
		                             ?: image_lookup(img, "runtime.sigtramp"));
	}
}

static bool tick(void *context)
{
	struct planning *planning = context;
	const struct engine_options *options = &planning->space->engine->options;

	if (++planning->done % PROGRESS_EVERY == 0 && options->progress)
		options->progress(options->context, planning->done,
		                  MAX_OF(planning->total, planning->done));
	if (planning->done % BREAK_EVERY == 0)
		worker_take_break(planning->space->engine);
	return !planning->is_cancelled;
}

static void forget_choice(struct planning *planning, struct object *object)
{
	size_t kept = 0;

	vec_foreach (placement, &planning->placements)
		if (placement->object != object)
			planning->placements.items[kept++] = *placement;
	planning->placements.count = kept;
	object->is_chosen = false;
}

/* False if an object must be chosen again, to leave out what was found to need an int3. */
static bool plan_objects(struct engine *engine, struct planning *planning)
{
	struct patch_set *patch_set = &planning->space->patch_set;
	bool is_final = true;

	vec_foreach (each, &patch_set->objects) {
		struct object *object = *each;

		if (!object->demands.dirty.count && !object->next_semaphores.count)
			continue;
		struct plan_limits limits = {.trap_only = planning_is_trap_only(planning),
		                             .single_instructions =
		                                     plan_has_parked_threads(object->image) &&
		                                     !planning->is_fresh};

		choice_open_code(engine, object);
		if (patch_set_plan(patch_set, object, &limits, tick, planning))
			continue;
		forget_choice(planning, object);
		is_final = false;
	}
	return is_final;
}

void choice_plan(struct engine *engine, void *context)
{
	struct planning *planning = context;
	struct space *space = planning->space;
	size_t count;
	const struct layout_object *loaded = layout_objects(planning->layout, &count);
	bool everything = planning->everything;

	vec_foreach (analysis, &engine->analyses)
		if (consumer_is_listed(analysis->kind))
			agent_mapping_add_instance(&space->patch_set.agent_mapping,
			                           &(struct instance){analysis->id, analysis->root},
			                           analysis->constants, analysis->constants_size);
	vec_foreach (resolution, &planning->resolutions) {
		struct object *object =
		        patch_set_object_at(&space->patch_set, resolution->resolver);

		vec_push(&space->learnt.resolutions, *resolution);
		if (object)
			object->is_chosen = false;
	}
	do {
		for (size_t i = 0; i < count && !planning->is_cancelled; i++) {
			choose(engine, planning, &loaded[i], everything);
			if (!planning->work.is_urgent)
				worker_take_break(engine);
		}
		if (planning->is_cancelled)
			return;
		everything = false;
		tails_plan(planning);
		mind_go_handlers(engine, &space->patch_set);
		planning->total = planning->placements.count;
	} while (!plan_objects(engine, planning));
	tails_warn(planning);
	if (planning->done >= PROGRESS_EVERY && engine->options.progress)
		engine->options.progress(engine->options.context, planning->done, planning->done);
}

void choice_report(struct engine *engine, void *context)
{
	struct planning *planning = context;

	vec_foreach (placement, &planning->placements) {
		struct object *object = placement->object;
		const struct consumer *consumer = &placement->want.consumer;
		struct verdict verdict =
		        demands_verdict(&object->demands, &object->trampolines, &placement->want);

		if (is_beyond_agentless(planning->space, &placement->want))
			verdict = (struct verdict){PROBE_NONE,
			                           "the process cannot hold sonde's code"};
		if (consumer->kind == CONSUMER_ENGINE && !consumer->id && !verdict.engine)
			planning->space->watches_loader = false;
		vec_foreach (analysis, &engine->analyses)
			if (analysis->placed && analysis->id == placement->want.instance)
				analysis->placed(analysis->context, consumer, &verdict);
	}
}
