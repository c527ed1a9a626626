#include "engine/tasks/choice.h"

#include <link.h>
#include <string.h>

#include "agent/tripwires.h"
#include "breakpoints/code/code.h"
#include "breakpoints/plan/trampoline.h"
#include "engine/state/images.h"
#include "engine/tasks/call_probes.h"
#include "engine/tasks/shadow_stack.h"
#include "engine/tasks/tails.h"
#include "engine/tasks/tripwire_probes.h"
#include "engine/tasks/unmap_probes.h"
#include "symbols/image.h"
#include "tracer/proc/layout.h"

enum {
	PROGRESS_EVERY = 256,
	BREAK_EVERY = 64,
	STALE_KEY = 2, /* demands_key never gives it, so such a trampoline is planned again */
};

pid_t choice_pid(const struct choice *choice)
{
	return choice->task->pid;
}

const char *choice_path(const struct choice *choice)
{
	return choice->loaded->path;
}

bool choice_is_program(const struct choice *choice)
{
	return choice->loaded->is_program;
}

const struct layout_object *choice_object(const struct choice *choice)
{
	return choice->loaded;
}

const struct layout *choice_layout(const struct choice *choice)
{
	return choice->task->layout;
}

void choice_ask_again(struct choice *choice)
{
	choice->object->is_chosen = false;
}

struct image *choice_image(struct choice *choice)
{
	return choice->loaded->image;
}

static bool is_beyond_agentless(const struct space *space, const struct want *want)
{
	return space->patch_set.is_agentless &&
	       (consumer_is_listed(want->consumer.kind) || want->python);
}

static void want_words(struct object *object, const struct want *want)
{
	const struct python_probe *python = want->python;

	if (want->semaphore)
		vec_push(&object->next_words,
		         (struct journal_record){.addr = want->semaphore + object->bias,
		                                 .kind = RECORD_SEMAPHORE});
	if (python && python->eval_frame)
		vec_push(&object->next_words,
		         record_for_list(python->interpreters + object->bias,
		                         python->interpreter_next, python->eval_frame,
		                         want->addr + object->bias));
}

void choice_want(struct choice *choice, const struct want *want)
{
	struct placement placement = {choice->object, *want};

	placement.want.instance = choice->instance;
	placement.want.may_trap |= task_is_trap_only(choice->task);
	vec_push(&choice->task->placements, placement);
	if (is_beyond_agentless(choice->task->space, want))
		return;
	if (images_open_code(choice->task->space->engine, choice->object) &&
	    demands_add(&choice->object->demands, &placement.want))
		want_words(choice->object, want);
}

static struct want loader_want(uint64_t addr)
{
	return (struct want){.addr = addr, .consumer = {CONSUMER_ENGINE, ON_INSTRUCTION, 0}};
}

/* The loader's notifier is a lone return, which may have no room for a jump. The instructions that
 * call it always have room, and serve as well. It gets a trap only if they cannot all be found. */
static void want_notifier(struct choice *choice, uint64_t notifier)
{
	struct demands *demands = &choice->object->demands;
	struct want own = loader_want(notifier);
	address_vec callers = {0};

	images_open_code(choice->task->space->engine, choice->object);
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

	/* The notifier is in the loader, or else in a program that names no loader. */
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

	choice->task->space->watches_loader = true;
	choice->task->space->loader_state =
	        debug ? debug + choice->object->bias + offsetof(struct r_debug, r_state) : 0;
}

static void choose(struct engine *engine, struct space_task *task,
                   const struct layout_object *loaded, bool again)
{
	struct choice choice = {task, loaded,
	                        patch_set_object_at(&task->space->patch_set, loaded->start),
	                        INSTANCE_ENGINE};
	bool any = task->calls.plan.has_hooks;

	if (!choice.object || (choice.object->is_chosen && !again))
		return;
	choice.object->is_chosen = true;
	object_clear_demands(choice.object);
	task->chose = true;
	vec_foreach (analysis, &engine->analyses) {
		if (!analysis->choose || !(analysis->views & task->views))
			continue;
		choice.instance = analysis->id;
		analysis->choose(analysis->context, &choice);
		any |= !analysis->only_looks;
	}
	choice.instance = INSTANCE_ENGINE;
	if (!any && !tripwire_probes_need_agent(task))
		return;
	watch_loader(&choice);
	tripwire_probes_choose(&choice);
	unmap_probes_choose(&choice);
	shadow_stack_watch(&choice);
	call_probes_choose(&choice);
}

/* Go's signal handler must not find a thread in our code, even once the daemon is dead, so it gets
 * a probe that moves the thread first. The handler that serves a plugin is in another object. */
static void guard_go_handlers(struct engine *engine, struct patch_set *patch_set)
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
		images_open_code(engine, *object);
		demands_mind_handler(&(*object)->demands,
		                     image_lookup(img, "runtime.sigtramp.abi0")
		                             ?: image_lookup(img, "runtime.sigtramp"));
	}
}

static bool on_progress(void *context)
{
	struct space_task *task = context;
	const struct engine_options *options = &task->space->engine->options;

	if (++task->done % PROGRESS_EVERY == 0 && options->progress)
		options->progress(options->context, task->done, MAX_OF(task->total, task->done));
	if (task->done % BREAK_EVERY == 0)
		worker_take_break(task->space->engine);
	return !task->is_cancelled;
}

static void forget_choice(struct space_task *task, struct object *object)
{
	size_t kept = 0;

	vec_foreach (placement, &task->placements)
		if (placement->object != object)
			task->placements.items[kept++] = *placement;
	task->placements.count = kept;
	object->is_chosen = false;
}

/* False if an object must be chosen again, to leave out what was found to need a trap. */
static bool plan_objects(struct engine *engine, struct space_task *task)
{
	struct patch_set *patch_set = &task->space->patch_set;
	bool is_final = true;

	vec_foreach (each, &patch_set->objects) {
		struct object *object = *each;

		if (!object->demands.dirty.count && !object->next_words.count)
			continue;
		struct plan_limits limits = {
		        .trap_only = task_is_trap_only(task),
		        .single_instructions =
		                task->moves_single_instructions ||
		                (plan_has_parked_threads(object->image) && !task->is_fresh)};

		images_open_code(engine, object);
		if (patch_set_plan(patch_set, object, &limits, on_progress, task))
			continue;
		forget_choice(task, object);
		is_final = false;
	}
	return is_final;
}

static void plan_around(struct patch_set *patch_set, uint64_t pc)
{
	struct object *object = patch_set_object_at(patch_set, pc);

	if (!object || !object->demands.code)
		return;
	code_add_way_in(object->demands.code, pc - object->bias);
	map_foreach (entry, &object->trampolines) {
		struct trampoline *trampoline = entry->value;

		if (window_at(&trampoline->windows, pc - object->bias))
			trampoline->key = STALE_KEY;
	}
}

void choice_plan(struct engine *engine, void *context)
{
	struct space_task *task = context;
	struct space *space = task->space;
	size_t count;
	const struct layout_object *loaded = layout_objects(task->layout, &count);
	bool everything = task->everything;

	vec_foreach (analysis, &engine->analyses)
		if (consumer_is_listed(analysis->kind) && (analysis->views & task->views))
			agent_mapping_add_instance(&space->patch_set.agent_mapping,
			                           &(struct instance){analysis->id, analysis->root},
			                           analysis->constants, analysis->constants_size);
	vec_foreach (resolution, &task->news.resolutions) {
		struct object *object =
		        patch_set_object_at(&space->patch_set, resolution->resolver);

		vec_push(&space->observed.resolutions, *resolution);
		if (object)
			object->is_chosen = false;
	}
	vec_foreach (pc, &task->news.pushed_pcs)
		plan_around(&space->patch_set, *pc);
	vec_foreach (analysis, &engine->analyses)
		if (analysis->prepare && task->is_before_trace && (analysis->views & task->views))
			analysis->prepare(analysis->context, task->pid, task->layout);
	tripwire_probes_prepare(task);
	call_probes_prepare(task);
	do {
		for (size_t i = 0; i < count && !task->is_cancelled; i++) {
			choose(engine, task, &loaded[i], everything);
			if (!task->work.is_urgent)
				worker_take_break(engine);
		}
		if (task->is_cancelled)
			return;
		everything = false;
		tails_plan(task);
		guard_go_handlers(engine, &space->patch_set);
		task->total = task->placements.count;
	} while (!plan_objects(engine, task));
	tripwire_probes_check_code(task);
	tails_warn(task);
	if (task->done >= PROGRESS_EVERY && engine->options.progress)
		engine->options.progress(engine->options.context, task->done, task->done);
}

void choice_report(struct engine *engine, void *context)
{
	struct space_task *task = context;

	call_probes_check(task);
	vec_foreach (placement, &task->placements) {
		struct object *object = placement->object;
		const struct consumer *consumer = &placement->want.consumer;
		struct verdict verdict =
		        demands_verdict(&object->demands, &object->trampolines, &placement->want);

		if (is_beyond_agentless(task->space, &placement->want))
			verdict = (struct verdict){PROBE_NONE,
			                           "the process cannot hold sonde's code"};
		if (consumer->kind == CONSUMER_ENGINE && !consumer->id && !verdict.engine)
			task->space->watches_loader = false;
		if (consumer_is_tripwire(consumer) && !task->has_failed)
			tripwire_probes_on_verdict(task->space, consumer->id, verdict.engine);
		task->misses_unmaps |= tripwire_is_on_unmap(consumer) && !verdict.engine;
		vec_foreach (analysis, &engine->analyses)
			if (analysis->placed && analysis->id == placement->want.instance)
				analysis->placed(analysis->context, consumer, &verdict);
	}
}
