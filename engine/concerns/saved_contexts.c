/* Where signals have saved registers that may be resumed later: see struct contexts.
 *
 * A thread's own stack does not show a coroutine that a handler has switched away from. So before
 * the first jumps go in, the worker searches the whole process, which runs meanwhile. After that,
 * every signal passes through us and says roughly where its frame will be. With the threads
 * stopped, only those places are read again. */
#include "breakpoints/code/code.h"
#include "breakpoints/plan/trampoline.h"
#include "engine/tasks/space_task.h"
#include "symbols/image.h"
#include "tracer/context_search.h"
#include "tracer/proc/status.h"

/* How much of a process is read, unless it is the first search of one that is promising. */
enum {
	SEARCHED_BYTES = 256 << 20,
	SEARCHED_BYTES_WHILE_AWAITED = 4 << 20,
};

/* The values in contexts.recent. */
static char in_own_code, in_our_code;

/* Its handlers run on a stack of their own, and return at once. */
static bool is_in_go(const struct patch_set *patch_set, uint64_t pc)
{
	const struct object *object = patch_set_object_at(patch_set, pc);

	return object && object->image && image_is_go(object->image);
}

void contexts_note_signal(struct tracee *tracee)
{
	struct map *recent = &space_of(tracee)->contexts.recent;
	uint64_t page = ALIGN_DOWN(cpu_sp(&tracee->cpu), PAGE_BYTES);

	if (leave_probe_is_needed(patch_set_of(tracee), cpu_pc(&tracee->cpu)))
		map_put(recent, page, &in_our_code);
	else if (!map_get(recent, page) && !is_in_go(patch_set_of(tracee), cpu_pc(&tracee->cpu)))
		map_put(recent, page, &in_own_code);
}

static bool may_go_on(void *context)
{
	struct planning *planning = context;

	if (!planning->work.is_urgent)
		worker_take_break(planning->space->engine);
	return !planning->is_cancelled;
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

/* A word that only may be a pc must not be changed, so the plan has to do without that place. */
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
static void search_whole(struct planning *planning, address_vec *out)
{
	struct space *space = planning->space;
	code_stretch_vec moved = {0};
	address_vec lone_pcs = {0};
	struct status status;

	if (!status_read(planning->pid, &status) || !context_search_is_needed(status.caught))
		return;
	bool is_first = !space->contexts.is_complete;
	/* Once there are probes, a thread that loads a library has to wait for the search. */
	bool is_unlimited =
	        is_first && !planning->had_probes && context_search_is_likely(status.caught);
	uint64_t limit = is_first || !planning->work.is_urgent ? SEARCHED_BYTES
	                                                       : SEARCHED_BYTES_WHILE_AWAITED;

	if (planning->everything && !context_search_catches_all(status.caught))
		moved = list_moved_code(&space->patch_set);
	context_search_all(
	        &(struct context_search){.memory = &space->patch_set.memory,
	                                 .pid = planning->pid,
	                                 .skip_start = space->patch_set.agent_mapping.config.start,
	                                 .skip_size = space->patch_set.agent_mapping.config.size,
	                                 .most_bytes = is_unlimited ? UINT64_MAX : limit,
	                                 .reads_swap = is_unlimited,
	                                 .watched = moved,
	                                 .lone_pcs = &lone_pcs,
	                                 .go_on = may_go_on,
	                                 .context = planning},
	        out);
	plan_around(space, &lone_pcs);
	vec_free(&lone_pcs);
	vec_free(&moved);
}

/* On the worker. Places that no longer hold a context are dropped. */
static void search(struct engine *engine, void *context)
{
	struct planning *planning = context;
	struct contexts *contexts = &planning->space->contexts;
	const struct memory *memory = &planning->space->patch_set.memory;
	address_vec places = contexts->known;
	signal_frame_vec frames = {0};

	(void)engine;
	vec_unshare(&places);
	search_whole(planning, &places);
	map_foreach (entry, &contexts->searched)
		context_search_below(memory, entry->key, &places);
	signal_frames_add(memory, &places, &frames);
	contexts->found.count = 0;
	vec_foreach (frame, &frames)
		vec_push(&contexts->found, frame->pc_at);
	vec_free(&frames);
	vec_free(&places);
}

static bool plans_jumps(const struct planning *planning)
{
	vec_foreach (object, &planning->space->patch_set.objects)
		vec_foreach (replacement, &(*object)->replacements)
			if (replacement->trampoline && !planning_is_trap_only(planning))
				return true;
	return false;
}

static void plan_again(struct planning *planning)
{
	struct contexts *contexts = &planning->space->contexts;

	contexts->spoils_plan = contexts->is_complete = false;
	contexts->errand = 0;
	patch_set_abandon(&planning->space->patch_set);
	planning->placements.count = planning->resolutions.count = planning->done = 0;
	planning_offload(planning, choice_plan, planning->step);
}

bool contexts_are_ready(struct planning *planning)
{
	struct contexts *contexts = &planning->space->contexts;

	contexts->is_complete |= planning->is_fresh;
	if (contexts->is_searching) {
		vec_free(&contexts->known);
		map_free(&contexts->searched);
		contexts->known = contexts->found;
		contexts->found = (address_vec){0};
		contexts->is_complete = true;
		contexts->is_searching = false;
	}
	if (contexts->spoils_plan) {
		plan_again(planning);
		return false;
	}
	if (contexts->errand == planning->number ||
	    (contexts->is_complete && !contexts->recent.count) || !plans_jumps(planning))
		return true;
	contexts->errand = planning->number;
	contexts->is_searching = true;
	contexts->searched = contexts->recent;
	contexts->recent = (struct map){0};
	planning_offload(planning, search, planning->step);
	return false;
}

void contexts_catch_up(const struct planning *planning)
{
	struct space *space = planning->space;
	struct contexts *contexts = &space->contexts;

	if (!plans_jumps(planning)) /* so there was no search, and these may be many */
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

void contexts_add_frames(const struct space *space, signal_frame_vec *frames)
{
	const struct patch_set *patch_set = &space->patch_set;
	address_vec ours = {0};
	size_t first = frames->count;

	signal_frames_add(&patch_set->memory, &space->contexts.known, frames);

	/* One in the agent is left from an earlier trace that had the same addresses. */
	for (size_t i = frames->count; i-- > first;)
		if (agent_mapping_holds(&patch_set->agent_mapping, frames->items[i].pc))
			vec_swap_remove(frames, i);
	search_where_ours(space, &space->contexts.recent, &ours);
	search_where_ours(space, &space->contexts.searched, &ours);
	signal_frames_add(&patch_set->memory, &ours, frames);
	vec_free(&ours);
}

void contexts_inherit(struct contexts *child, const struct contexts *parent)
{
	*child = (struct contexts){.known = parent->known,
	                           .recent = parent->recent,
	                           .is_complete = parent->is_complete};
	vec_unshare(&child->known);
	map_unshare(&child->recent);
	map_foreach (entry, &parent->searched)
		if (map_get(&child->recent, entry->key) != &in_our_code)
			map_put(&child->recent, entry->key, entry->value);
}

void contexts_free(struct contexts *contexts)
{
	vec_free(&contexts->known);
	vec_free(&contexts->found);
	map_free(&contexts->recent);
	map_free(&contexts->searched);
}
