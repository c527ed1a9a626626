/* Tail calls whose targets are known only once the program makes them. */
#include <string.h>

#include "agent/pairing.h"
#include "daemon/engine/lazy_binding.h"
#include "daemon/engine/planning.h"
#include "symbols/image.h"

/* Another thread may bind the slot between a hook and its jump, which then skips the resolver. */
static void follow_definitions(struct engine *engine, struct probes *probes, const char *name)
{
	vec_foreach (each, &probes->objects) {
		struct object *object = *each;
		uint64_t addr = name && object->image ? image_lookup(object->image, name) : 0;

		if (addr) {
			choice_open_code(engine, object);
			demands_follow(&object->demands, addr);
		}
	}
}

static bool follow(const struct planning *planning, uint64_t target)
{
	struct engine *engine = planning->space->engine;
	struct probes *probes = &planning->space->probes;
	struct object *object = probes_object_at(probes, target);

	if (!object || !object->image)
		return false;
	const struct code_range *range = image_range_at(object->image, target - object->bias);
	uint64_t resolver =
	        range && range->is_plt ? lazy_resolver(probes, object, target - object->bias) : 0;

	if (resolver) {
		if (planning->is_threaded)
			follow_definitions(engine, probes,
			                   lazy_symbol(object, target - object->bias));
		target = resolver;
		object = probes_object_at(probes, target);
		if (!object)
			return false;
	}
	choice_open_code(engine, object);
	return demands_follow(&object->demands, target - object->bias);
}

static bool is_hooked(const struct probes *probes, uint64_t site)
{
	const struct object *object = probes_object_at(probes, site);

	return object && demands_has_exits(&object->demands, site - object->bias);
}

/* Follows the known tail calls again, from whatever is still probed, and drops the rest. */
static void refollow(struct planning *planning)
{
	struct space *space = planning->space;
	size_t kept = 0;

	for (size_t before = SIZE_MAX; kept != before;) {
		before = kept;
		for (size_t i = kept; i < space->tails.count; i++) {
			struct tail tail = space->tails.items[i];

			if (!is_hooked(&space->probes, tail.site) ||
			    follow(planning, tail.target) != tail.followed)
				continue;
			space->tails.items[i] = space->tails.items[kept];
			space->tails.items[kept++] = tail;
		}
	}
	planning->dropped_tails = kept != space->tails.count;
	space->tails.count = kept;
}

void tails_plan(struct planning *planning)
{
	if (planning->chose || planning->unloaded)
		refollow(planning);
	vec_foreach (tail, &planning->tails)
		tail->followed = follow(planning, tail->target);
}

static void write_target(struct space *space, const struct tail *tail, bool now)
{
	uint64_t key = target_key(tail->site, tail->target);

	for (unsigned probe = 0; probe < TARGET_PROBES; probe++) {
		uint64_t *known = &space->targets[target_place(key, probe)];

		if (*known && (*known & ~(uint64_t)TARGET_FOLLOWED) != key)
			continue;
		if (!*known && now)
			vec_push(&space->tails, *tail);
		*known = key | (tail->followed ? TARGET_FOLLOWED : 0);
		if (now && !space->probes.is_bare)
			memory_write(&space->probes.memory,
			             (uintptr_t)&space->probes.residence.config
			                     .targets[known - space->targets],
			             known, sizeof(*known));
		return;
	}
}

/* Tells the agent what is known of tail calls, once their targets' exits are probed. */
void tails_publish(const struct planning *planning)
{
	struct space *space = planning->space;
	size_t size = TARGET_SLOTS * sizeof(*space->targets);
	bool inherited = !space->targets && space->tails.count;

	if (!is_probed(space) || !(planning->dropped_tails || planning->tails.count))
		return;
	if (!space->targets)
		space->targets = mem_zalloc(size);
	if (planning->dropped_tails || inherited) {
		memset(space->targets, 0, size);
		vec_foreach (tail, &space->tails)
			write_target(space, tail, false);
		if (!space->probes.is_bare)
			memory_write(&space->probes.memory,
			             (uintptr_t)space->probes.residence.config.targets,
			             space->targets, size);
	}
	vec_foreach (tail, &planning->tails)
		write_target(space, tail, true);
}
