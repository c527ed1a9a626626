#include "engine/concerns/saved_contexts.h"

#include "base/abi.h"
#include "breakpoints/code/code.h"
#include "breakpoints/patch/leave_probe.h"
#include "breakpoints/plan/trampoline.h"
#include "symbols/image.h"
#include "tracer/context_search.h"
#include "tracer/proc/status.h"

/* How much of a process is read. The first search of one that is likely to have coroutines has no
 * limit. */
enum {
	SEARCHED_BYTES = 256 << 20,
	SEARCHED_BYTES_WHILE_AWAITED = 4 << 20,
};

/* The values in contexts.recent. */
static char in_target_code, in_our_code;

/* Go's handlers run on a stack of their own and return at once, so they leave nothing saved. */
static bool is_in_go(const struct patch_set *patch_set, uint64_t pc)
{
	const struct object *object = patch_set_object_at(patch_set, pc);

	return object && object->image && image_is_go(object->image);
}

void saved_contexts_on_delivery(struct tracee *tracee)
{
	struct map *recent = &space_of(tracee)->contexts.recent;
	uint64_t page = ALIGN_DOWN(cpu_sp(tracee_cpu(tracee)), MIN_PAGE_BYTES);

	if (leave_probe_is_needed(patch_set_of(tracee), cpu_pc(tracee_cpu(tracee))))
		map_put(recent, page, &in_our_code);
	else if (!map_get(recent, page) &&
	         !is_in_go(patch_set_of(tracee), cpu_pc(tracee_cpu(tracee))))
		map_put(recent, page, &in_target_code);
}

static bool may_go_on(void *context)
{
	struct space_task *task = context;

	if (!task->work.is_urgent)
		worker_take_break(task->space->engine);
	return !task->is_cancelled;
}

/* The instructions that the plan moves, but for the first of each window that has a patch. */
static code_stretch_vec list_moved_code(const struct patch_set *patch_set)
{
	code_stretch_vec moved = {0};

	vec_foreach (object, &patch_set->objects)
		vec_foreach (replacement, &(*object)->replacements) {
			if (!replacement->trampoline)
				continue;
			vec_foreach (window, &replacement->trampoline->windows) {
				uint64_t addr = window->addr + (*object)->bias;

				vec_push(&moved, (struct code_stretch){
				                         addr + (window->diversion != DIVERT_NONE),
				                         addr + window->size});
			}
		}
	vec_sort(&moved, address_compare);
	return moved;
}

/* A word that may not be a pc after all must not be changed, so no jump may cover where it
 * points. */
static void plan_around(struct space *space, const address_vec *lone_pcs)
{
	vec_foreach (pc, lone_pcs) {
		const struct object *object = patch_set_object_at(&space->patch_set, *pc);

		if (!object || !object->demands.code)
			continue;
		code_add_way_in(object->demands.code, *pc - object->bias);
		space->contexts.spoils_plan |= demands_are_outdated(&object->demands);
	}
}

/* A later search is for what no signal's stack pointer leads to: copies, and alternate stacks. */
static void search_whole(struct space_task *task, address_vec *out)
{
	struct space *space = task->space;
	code_stretch_vec moved = {0};
	address_vec lone_pcs = {0};
	struct status status;

	if (!status_read(task->pid, &status) || !context_search_is_needed(status.caught))
		return;
	bool is_first = !space->contexts.is_complete;
	/* Once there are probes, a thread that loads a library has to wait for the search. */
	bool is_unlimited =
	        is_first && !task->had_probes && context_search_is_likely(status.caught);
	uint64_t limit =
	        is_first || !task->work.is_urgent ? SEARCHED_BYTES : SEARCHED_BYTES_WHILE_AWAITED;

	if (task->everything && !context_search_catches_all(status.caught))
		moved = list_moved_code(&space->patch_set);
	context_search_all(
	        &(struct context_search){.memory = &space->patch_set.memory,
	                                 .pid = task->pid,
	                                 .skip_start = space->patch_set.agent_mapping.config.start,
	                                 .skip_size = space->patch_set.agent_mapping.config.size,
	                                 .most_bytes = is_unlimited ? UINT64_MAX : limit,
	                                 .reads_swap = is_unlimited,
	                                 .watched = moved,
	                                 .lone_pcs = &lone_pcs,
	                                 .go_on = may_go_on,
	                                 .context = task},
	        out);
	plan_around(space, &lone_pcs);
	vec_free(&lone_pcs);
	vec_free(&moved);
}

/* On the worker. Places that no longer hold a context are dropped. */
static void search(struct engine *engine, void *context)
{
	struct space_task *task = context;
	struct saved_contexts *contexts = &task->space->contexts;
	const struct memory *memory = &task->space->patch_set.memory;
	address_vec places = contexts->known;
	signal_frame_vec frames = {0};

	(void)engine;
	vec_unshare(&places);
	search_whole(task, &places);
	map_foreach (entry, &contexts->searched)
		context_search_below(memory, entry->key, &places);
	signal_frames_add(memory, &places, &frames);
	contexts->found.count = 0;
	vec_foreach (frame, &frames)
		vec_push(&contexts->found, frame->pc_at);
	vec_free(&frames);
	vec_free(&places);
}

static bool plans_jumps(const struct space_task *task)
{
	vec_foreach (object, &task->space->patch_set.objects)
		vec_foreach (replacement, &(*object)->replacements)
			if (replacement->trampoline && !task_is_trap_only(task))
				return true;
	return false;
}

enum contexts_search saved_contexts_search(struct space_task *task)
{
	struct saved_contexts *contexts = &task->space->contexts;

	contexts->is_complete |= task->is_fresh;
	if (contexts->is_searching) {
		vec_free(&contexts->known);
		map_free(&contexts->searched);
		contexts->known = contexts->found;
		contexts->found = (address_vec){0};
		contexts->is_complete = true;
		contexts->is_searching = false;
	}
	if (contexts->spoils_plan) {
		contexts->spoils_plan = contexts->is_complete = false;
		contexts->task = 0;
		return CONTEXTS_SPOIL_PLAN;
	}
	if (contexts->task == task->number || (contexts->is_complete && !contexts->recent.count) ||
	    !plans_jumps(task))
		return CONTEXTS_KNOWN;
	contexts->task = task->number;
	contexts->is_searching = true;
	contexts->searched = contexts->recent;
	contexts->recent = (struct map){0};
	task_offload(task, search, task->step);
	return CONTEXTS_SEARCHING;
}

void saved_contexts_catch_up(const struct space_task *task)
{
	struct space *space = task->space;
	struct saved_contexts *contexts = &space->contexts;

	if (!plans_jumps(task)) /* there was no search, and the pages may be many */
		return;
	map_foreach (entry, &contexts->recent)
		context_search_below(&space->patch_set.memory, entry->key, &contexts->known);
}

static void search_where_ours(const struct space *space, const struct map *pages, address_vec *out)
{
	map_foreach (entry, pages)
		if (entry->value == &in_our_code)
			context_search_below(&space->patch_set.memory, entry->key, out);
}

void saved_contexts_add_frames(const struct space *space, signal_frame_vec *frames)
{
	const struct patch_set *patch_set = &space->patch_set;
	address_vec ours = {0};
	size_t first = frames->count;

	signal_frames_add(&patch_set->memory, &space->contexts.known, frames);

	/* A pc in the agent is left over from an earlier trace that had the same addresses. */
	for (size_t i = frames->count; i-- > first;)
		if (agent_mapping_holds(&patch_set->agent_mapping, frames->items[i].pc))
			vec_swap_remove(frames, i);
	search_where_ours(space, &space->contexts.recent, &ours);
	search_where_ours(space, &space->contexts.searched, &ours);
	signal_frames_add(&patch_set->memory, &ours, frames);
	vec_free(&ours);
}

void saved_contexts_remember(struct space *space, uint64_t pc_at)
{
	if (!space->contexts.is_searching)
		vec_push(&space->contexts.known, pc_at);
}

void saved_contexts_inherit(struct saved_contexts *child, const struct saved_contexts *parent)
{
	*child = (struct saved_contexts){.known = parent->known,
	                                 .recent = parent->recent,
	                                 .is_complete = parent->is_complete};
	vec_unshare(&child->known);
	map_unshare(&child->recent);
	map_foreach (entry, &parent->searched)
		if (map_get(&child->recent, entry->key) != &in_our_code)
			map_put(&child->recent, entry->key, entry->value);
}
