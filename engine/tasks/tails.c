#include "engine/tasks/tails.h"

#include <string.h>

#include "agent/tail_targets.h"
#include "breakpoints/code/code.h"
#include "breakpoints/patch/leave_probe.h"
#include "engine/state/images.h"
#include "engine/tasks/lazy_binding.h"
#include "stacks/frame_names.h"
#include "symbols/image.h"

/* Follows every definition of a name that is not bound yet. Another thread may bind the PLT slot
 * between a hook and its jump, and that jump then skips the loader's resolver. */
static void follow_definitions(struct engine *engine, struct patch_set *patch_set, const char *name,
                               bool may_trap)
{
	vec_foreach (each, &patch_set->objects) {
		struct object *object = *each;
		uint64_t addr = name && object->image ? image_lookup(object->image, name) : 0;

		if (addr && images_open_code(engine, object))
			demands_follow(&object->demands, addr, may_trap);
	}
}

/* A tail call's target may get a trap if a function that the user named exactly leads to the
 * jump. */
static bool tail_may_trap(const struct space_task *task, const struct tail *tail)
{
	const struct object *object = patch_set_object_at(&task->space->patch_set, tail->site);

	return task_is_trap_only(task) ||
	       (object && demands_exits_may_trap(&object->demands, tail->site - object->bias));
}

static enum following follow(const struct space_task *task, const struct tail *tail)
{
	struct engine *engine = task->space->engine;
	struct patch_set *patch_set = &task->space->patch_set;
	uint64_t target = tail->target;
	struct object *object = patch_set_object_at(patch_set, target);
	bool may_trap = tail_may_trap(task, tail);

	if (!object || !object->image)
		return FOLLOW_IMPOSSIBLE;
	const struct code_range *range = image_range_at(object->image, target - object->bias);
	uint64_t resolver = range && range->is_plt
	                            ? lazy_resolver(patch_set, object, target - object->bias)
	                            : 0;

	if (resolver) {
		if (task->is_threaded)
			follow_definitions(engine, patch_set,
			                   lazy_symbol(object, target - object->bias), may_trap);
		target = resolver;
		object = patch_set_object_at(patch_set, target);
		if (!object)
			return FOLLOW_IMPOSSIBLE;
	}
	return images_open_code(engine, object)
	               ? demands_follow(&object->demands, target - object->bias, may_trap)
	               : FOLLOW_IMPOSSIBLE;
}

static bool is_hooked(const struct patch_set *patch_set, uint64_t site)
{
	const struct object *object = patch_set_object_at(patch_set, site);

	return object && demands_has_exits(&object->demands, site - object->bias);
}

/* Follows the known tail calls again, from whatever is still probed, and drops the rest. */
static void refollow(struct space_task *task)
{
	struct space *space = task->space;
	size_t kept = 0;

	for (size_t before = SIZE_MAX; kept != before;) {
		before = kept;
		for (size_t i = kept; i < space->observed.tails.count; i++) {
			struct tail tail = space->observed.tails.items[i];

			if (!is_hooked(&space->patch_set, tail.site) ||
			    (follow(task, &tail) == FOLLOW_DONE) != tail.followed)
				continue;
			space->observed.tails.items[i] = space->observed.tails.items[kept];
			space->observed.tails.items[kept++] = tail;
		}
	}
	task->dropped_tails |= kept != space->observed.tails.count;
	space->observed.tails.count = kept;
}

/* Why the code there must not be probed, or NULL. */
static const char *problem_at(const struct patch_set *patch_set, uint64_t addr)
{
	const struct object *object = patch_set_object_at(patch_set, addr);
	const struct unit *unit = object && object->demands.code
	                                  ? code_unit_at(object->demands.code, addr - object->bias)
	                                  : NULL;

	return unit ? unit->problem : NULL;
}

void tails_plan(struct space_task *task)
{
	if (task->chose || task->unloaded)
		refollow(task);
	task->cut_tails.count = 0;
	vec_foreach (tail, &task->news.tails) {
		enum following following = follow(task, tail);

		tail->followed = following == FOLLOW_DONE;
		if (following == FOLLOW_NEEDS_TRAP ||
		    problem_at(&task->space->patch_set, tail->target))
			vec_push(&task->cut_tails, *tail);
	}
}

static char *name_at(const struct patch_set *patch_set, uint64_t addr)
{
	const struct object *object = patch_set_object_at(patch_set, addr);

	return object && object->image ? frame_name_in_image(object->image, addr - object->bias)
	                               : mem_strdup("a function");
}

void tails_warn(struct space_task *task)
{
	vec_foreach (tail, &task->cut_tails) {
		char *from = name_at(&task->space->patch_set, tail->site);
		char *to = name_at(&task->space->patch_set, tail->target);

		engine_warn(
		        task->space->engine, task->pid,
		        "calls that jump from %.150s to %.150s are timed only up to that jump: %s",
		        from, to,
		        problem_at(&task->space->patch_set, tail->target)
		                ?: "the rest needs a trap; name the function exactly to allow one");
		free(from);
		free(to);
	}
	vec_free(&task->cut_tails);
}

/* A tail call's entry in the space's table, or the free one that it would get, or NULL. */
static uint64_t *find_target(const struct space *space, const struct tail *tail)
{
	uint64_t key = target_key(tail->site, tail->target);

	for (unsigned probe = 0; probe < TARGET_PROBES; probe++) {
		uint64_t *entry = &space->targets[target_place(key, probe)];

		if (!*entry || (*entry & ~(uint64_t)TARGET_FOLLOWED) == key)
			return entry;
	}
	return NULL;
}

/* Only a new tail call is written to the target here. The others go with the whole table. */
static void write_target(struct space *space, const struct tail *tail, bool is_new)
{
	const struct patch_set *patch_set = &space->patch_set;
	uint64_t *entry = find_target(space, tail);

	if (!entry)
		return;
	if (!*entry && is_new)
		vec_push(&space->observed.tails, *tail);
	*entry = target_key(tail->site, tail->target) | (tail->followed ? TARGET_FOLLOWED : 0);
	if (is_new && !patch_set->is_agentless)
		memory_write(
		        &patch_set->memory,
		        (uintptr_t)&patch_set->agent_mapping.config.targets[entry - space->targets],
		        entry, sizeof(*entry));
}

/* For a tail call that cannot be followed after all. The thread that asked was told that its call
 * goes on, so its return would never be seen. It runs the hook again, which now ends the call at
 * the jump. */
static void take_back_answer(struct space *space, const struct tail *tail)
{
	space_foreach_thread (each, space) {
		struct tracee *tracee = *each;
		struct slot slot;

		if (is_held(tracee) && tracee->slot &&
		    tracee->hold.awaited_task == space->tasks.begun &&
		    memory_read(&space->patch_set.memory, tracee->slot, &slot, sizeof(slot)) &&
		    slot.question.site == tail->site && slot.question.tail_target == tail->target)
			leave_probe_repeat_tail(&space->patch_set, tracee->tid, tail->site,
			                        tracee_change_cpu(tracee));
	}
}

void tails_publish(const struct space_task *task)
{
	struct space *space = task->space;
	size_t size = TARGET_SLOTS * sizeof(*space->targets);
	bool inherited = !space->targets && space->observed.tails.count;

	if (!is_probed(space) || !(task->dropped_tails || task->news.tails.count))
		return;
	if (!space->targets)
		space->targets = mem_zalloc(size);
	if (task->dropped_tails || inherited) {
		memset(space->targets, 0, size);
		vec_foreach (tail, &space->observed.tails)
			write_target(space, tail, false);
		if (!space->patch_set.is_agentless)
			memory_write(&space->patch_set.memory,
			             (uintptr_t)space->patch_set.agent_mapping.config.targets,
			             space->targets, size);
	}
	vec_foreach (tail, &task->news.tails) {
		write_target(space, tail, true);
		if (!tail->followed && !space->patch_set.is_agentless)
			take_back_answer(space, tail);
	}
}

/* Whether the space's table has no answer for this tail call, and has room for one. */
static bool is_new_to(const struct space *space, const struct tail *tail)
{
	const uint64_t *entry = space->targets ? find_target(space, tail) : NULL;

	return !space->targets || (entry && !*entry);
}

static bool has_same_code_at(const struct space *one, const struct space *other, uint64_t addr)
{
	const struct object *ours = patch_set_object_at(&one->patch_set, addr);
	const struct object *theirs = patch_set_object_at(&other->patch_set, addr);

	return ours && theirs && ours->image == theirs->image && ours->bias == theirs->bias;
}

/* The parent is not told if that could give it its first trap, which would slow all its system
 * calls for the sake of a call that it may never make. */
void tails_tell_parent(const struct space_task *task)
{
	const struct space *child = task->space;
	const struct tracee *forker = tracee_find(child->engine, child->forked_from);
	struct space *parent = forker ? space_of(forker) : NULL;

	if (!parent || parent == child || !is_probed(parent) || parent->is_released ||
	    (child->patch_set.journal.traps && !parent->patch_set.journal.traps))
		return;
	vec_foreach (tail, &task->news.tails) {
		if (!tail->followed || !is_new_to(parent, tail) ||
		    !has_same_code_at(child, parent, tail->site) ||
		    !has_same_code_at(child, parent, tail->target))
			continue;
		vec_push(&parent->tasks.news.tails, *tail);
		parent->tasks.goals |= TASK_ANSWER;
	}
}
