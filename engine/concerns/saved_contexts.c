#include "engine/concerns/saved_contexts.h"

#include "base/abi.h"
#include "breakpoints/code/code.h"
#include "breakpoints/patch/leave_probe.h"
#include "breakpoints/plan/trampoline.h"
#include "symbols/image.h"
#include "tracer/context_search.h"
#include "tracer/proc/status.h"

/* How much of a process is read. The first search has no limit. */
enum {
	SEARCHED_BYTES = 256 << 20,
	SEARCHED_BYTES_WHILE_AWAITED = 4 << 20,
	SEARCHED_BYTES_WHILE_HELD = 8 << 20,
};

/* The values in contexts.recent. */
static char in_target_code, in_our_code;

/* Go's handlers run on a stack of their own and return at once, so they leave nothing saved. */
static bool is_in_go(const struct patch_set *patch_set, uint64_t pc)
{
	const struct object *object = patch_set_object_at(patch_set, pc);

	return object && object->image && image_is_go(object->image);
}

static bool go_has_handlers(const struct patch_set *patch_set, uint64_t caught)
{
	vec_foreach (object, &patch_set->objects)
		if (is_in_go(patch_set, (*object)->start))
			return context_search_catches_all(caught);
	return false;
}

static uint64_t caught_by(pid_t tid)
{
	struct status status;

	return status_read(tid, &status) ? status.caught : 0;
}

static void note_interrupted(struct saved_contexts *contexts, uint64_t pc, uint64_t signals)
{
	map_put(&contexts->interrupted, pc,
	        (void *)((uintptr_t)map_get(&contexts->interrupted, pc) | signals));
}

static uint64_t place_of(const struct cpu *cpu)
{
	return map_hash((const uint64_t[]){cpu_pc(cpu), cpu_sp(cpu)}, 2 * sizeof(uint64_t), 0);
}

static bool is_between_search_and_plant(const struct space *space)
{
	const struct space_task *task = space->tasks.current;

	return task && task->number == space->contexts.task && task->step <= STEP_PLANT;
}

bool saved_contexts_on_delivery(struct tracee *tracee, int signal)
{
	struct space *space = space_of(tracee);
	struct saved_contexts *contexts = &space->contexts;
	const struct cpu *cpu = tracee_cpu(tracee);
	uint64_t pc = cpu_pc(cpu), page = ALIGN_DOWN(cpu_sp(cpu), MIN_PAGE_BYTES);

	if (leave_probe_is_needed(&space->patch_set, pc)) {
		map_put(&contexts->recent, page, &in_our_code);
		return false;
	}
	if (is_in_go(&space->patch_set, pc))
		return false;
	if (!map_get(&contexts->recent, page))
		map_put(&contexts->recent, page, &in_target_code);
	if (!patch_set_object_at(&space->patch_set, pc))
		return false;
	if (!is_between_search_and_plant(space)) {
		note_interrupted(contexts, pc, SIGNAL_BIT(signal));
		return false;
	}
	if (!(caught_by(tracee->tid) & SIGNAL_BIT(signal)))
		return false;
	map_put(&contexts->unreturned, place_of(cpu), (void *)pc);
	return true;
}

bool saved_contexts_on_return(struct tracee *tracee)
{
	return map_remove(&space_of(tracee)->contexts.unreturned, place_of(tracee_cpu(tracee)));
}

/* From here on, nobody waits for those handlers to return. */
static void give_up_on_unreturned(struct saved_contexts *contexts)
{
	map_foreach (entry, &contexts->unreturned)
		note_interrupted(contexts, (uintptr_t)entry->value, UINT64_MAX);
	map_free(&contexts->unreturned);
}

void saved_contexts_on_unload(struct space *space, const struct object *object)
{
	address_vec gone = {0};

	give_up_on_unreturned(&space->contexts);
	map_foreach (entry, &space->contexts.interrupted)
		if (entry->key >= object->start && entry->key < object->end)
			vec_push(&gone, entry->key);
	vec_foreach (pc, &gone)
		map_remove(&space->contexts.interrupted, *pc);
	vec_free(&gone);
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

static code_stretch_vec list_all_code(const struct patch_set *patch_set)
{
	code_stretch_vec code = {0};

	vec_foreach (object, &patch_set->objects) {
		uint64_t start = 0, end = 0, bias = (*object)->bias;

		if ((*object)->image)
			image_code_bounds((*object)->image, &start, &end);
		if (start < end)
			vec_push(&code, (struct code_stretch){start + bias, end + bias});
	}
	vec_sort(&code, address_compare);
	return code;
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

static void plan_around_early_pcs(struct space *space)
{
	const address_vec *early = &space->contexts.early_pcs;
	code_stretch_vec moved = list_moved_code(&space->patch_set);
	address_vec covered = {0};

	vec_foreach (stretch, &moved) {
		const uint64_t *last =
		        vec_search(early->items, early->count, sizeof(*last), 0, stretch->end - 1);

		for (size_t i = last ? (size_t)(last - early->items) + 1 : 0;
		     i-- && early->items[i] >= stretch->start;)
			vec_push(&covered, early->items[i]);
	}
	plan_around(space, &covered);
	vec_free(&covered);
	vec_free(&moved);
}

static struct context_search search_of(const struct space_task *task, uint64_t most_bytes)
{
	const struct patch_set *patch_set = &task->space->patch_set;

	return (struct context_search){.memory = &patch_set->memory,
	                               .pid = task->pid,
	                               .skip_start = patch_set->agent_mapping.config.start,
	                               .skip_size = patch_set->agent_mapping.config.size,
	                               .most_bytes = most_bytes,
	                               .reads_swap = most_bytes == UINT64_MAX};
}

/* A later search is for what no signal's stack pointer leads to: copies, and alternate stacks. */
static void search_whole(struct space_task *task, address_vec *out)
{
	struct space *space = task->space;
	uint64_t caught = caught_by(status_live_thread(task->pid));
	address_vec lone_pcs = {0};

	if (!context_search_is_needed(caught))
		return;
	bool is_first = !space->contexts.is_complete,
	     is_go = go_has_handlers(&space->patch_set, caught);
	/* Once there are probes, a thread that loads a library has to wait for the search. */
	bool is_unlimited = is_first && !task->had_probes && !is_go;
	uint64_t limit =
	        is_first || !task->work.is_urgent ? SEARCHED_BYTES : SEARCHED_BYTES_WHILE_AWAITED;
	struct context_search search = search_of(task, is_unlimited ? UINT64_MAX : limit);

	bool is_early = is_unlimited && !space->contexts.has_early_pcs;

	search.lone_pcs = is_early ? &space->contexts.early_pcs : &lone_pcs;
	search.go_on = may_go_on;
	search.context = task;
	if (is_early)
		search.watched = list_all_code(&space->patch_set);
	else if (task->everything && !is_go)
		search.watched = list_moved_code(&space->patch_set);
	space->contexts.is_exact = context_search_all(&search, out) && search.watched.count;
	if (is_early) {
		vec_sort(&space->contexts.early_pcs, address_compare);
		space->contexts.has_early_pcs = true;
	}
	plan_around(space, &lone_pcs);
	vec_free(&lone_pcs);
	vec_free(&search.watched);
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
	contexts->was_whole = !contexts->is_complete || contexts->searched.count;
	if (contexts->was_whole)
		search_whole(task, &places);
	if (contexts->early_pcs.count)
		plan_around_early_pcs(task->space);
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
		contexts->spoils_plan = false;
		contexts->is_complete = !contexts->was_whole;
		contexts->task = 0;
		return CONTEXTS_SPOIL_PLAN;
	}
	if (contexts->task == task->number || !plans_jumps(task) ||
	    (contexts->is_complete && !contexts->recent.count && !contexts->early_pcs.count))
		return CONTEXTS_KNOWN;
	contexts->task = task->number;
	contexts->is_searching = true;
	contexts->is_exact = false;
	give_up_on_unreturned(contexts);
	contexts->searched = contexts->recent;
	contexts->recent = (struct map){0};
	task_offload(task, search, task->step);
	return CONTEXTS_SEARCHING;
}

/* The pcs, in order, that a handler may have put somewhere that the task has not searched since. */
static address_vec list_unaccounted(const struct space_task *task)
{
	const struct saved_contexts *contexts = &task->space->contexts;
	bool has_old = contexts->interrupted.count &&
	               !(contexts->task == task->number && contexts->is_exact);
	address_vec pcs = {0};

	if (!has_old && !contexts->unreturned.count)
		return pcs;
	uint64_t caught = caught_by(space_any_thread(task->space)->tid);

	if (go_has_handlers(&task->space->patch_set, caught))
		return pcs;
	map_foreach (entry, &contexts->unreturned)
		vec_push(&pcs, (uintptr_t)entry->value);
	if (has_old)
		map_foreach (entry, &contexts->interrupted)
			if ((uintptr_t)entry->value & caught)
				vec_push(&pcs, entry->key);
	vec_sort(&pcs, address_compare);
	return pcs;
}

static void add_if_covered(const struct trampoline *trampoline, uint64_t bias,
                           const address_vec *pcs, code_stretch_vec *out)
{
	vec_foreach (window, &trampoline->windows) {
		uint64_t start = window->addr + bias;
		const uint64_t *last = vec_search(pcs->items, pcs->count, sizeof(*last), 0,
		                                  start + window->size - 1);

		for (size_t i = last ? (size_t)(last - pcs->items) + 1 : 0;
		     i-- && pcs->items[i] >= start;) {
			uint64_t pc = pcs->items[i],
			         copy = trampoline_copy_of(trampoline, pc, false);

			if (copy && !trampoline_mark_at(trampoline, copy)->is_way_in &&
			    (!out->count || vec_last(out)->start != pc))
				vec_push(out, (struct code_stretch){pc, pc + 1});
		}
	}
}

/* Those of them at which nothing could resume once the plan is planted. */
static code_stretch_vec list_endangered(const struct space_task *task)
{
	address_vec pcs = list_unaccounted(task);
	code_stretch_vec endangered = {0};

	for (size_t i = 0; pcs.count && i < task->space->patch_set.objects.count; i++) {
		const struct object *object = task->space->patch_set.objects.items[i];

		vec_foreach (replacement, &object->replacements)
			if (replacement->trampoline && replacement->trampoline->addr)
				add_if_covered(replacement->trampoline, object->bias, &pcs,
				               &endangered);
	}
	vec_free(&pcs);
	vec_sort(&endangered, address_compare);
	return endangered;
}

bool saved_contexts_catch_up(const struct space_task *task)
{
	struct space *space = task->space;
	struct saved_contexts *contexts = &space->contexts;
	struct context_search search = search_of(task, SEARCHED_BYTES_WHILE_HELD);
	address_vec lone_pcs = {0};

	if (!plans_jumps(task)) /* there was no search, and the pages may be many */
		return true;
	map_foreach (entry, &contexts->recent)
		context_search_below(&space->patch_set.memory, entry->key, &contexts->known);
	if (!task->moves_single_instructions)
		search.watched = list_endangered(task);
	search.lone_pcs = &lone_pcs;
	bool is_safe = !search.watched.count ||
	               (context_search_all(&search, &contexts->known) && !lone_pcs.count);

	vec_free(&lone_pcs);
	vec_free(&search.watched);
	return is_safe;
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

void saved_contexts_inherit(struct saved_contexts *child, const struct saved_contexts *parent,
                            bool is_followed)
{
	*child = (struct saved_contexts){.known = parent->known,
	                                 .recent = parent->recent,
	                                 .is_complete = parent->is_complete};
	vec_unshare(&child->known);
	map_unshare(&child->recent);
	map_foreach (entry, &parent->searched)
		if (map_get(&child->recent, entry->key) != &in_our_code)
			map_put(&child->recent, entry->key, entry->value);
	if (!is_followed)
		return;
	if (parent->is_complete) { /* else the worker may be adding to them */
		child->early_pcs = parent->early_pcs;
		vec_unshare(&child->early_pcs);
		child->has_early_pcs = parent->has_early_pcs;
	}
	child->interrupted = parent->interrupted;
	map_unshare(&child->interrupted);
	map_foreach (entry, &parent->unreturned)
		note_interrupted(child, (uintptr_t)entry->value, UINT64_MAX);
}
