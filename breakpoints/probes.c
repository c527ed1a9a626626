/* The objects of an address space, and looking things up in them. commit.c changes them. */
#include "breakpoints/probes.h"

#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/trampoline.h"
#include "symbols/image.h"

enum {
	NEIGHBOURHOOD = 512
};

struct object *probes_add_object(struct probes *probes, struct image *img, uint64_t start,
                                 uint64_t end, uint64_t bias)
{
	struct object *object = mem_zalloc(sizeof(*object));

	*object = (struct object){.image = img ? image_retain(img) : NULL,
	                          .start = start,
	                          .end = end,
	                          .bias = bias,
	                          .claims = claims_create(),
	                          .demands.bias = bias};
	vec_push(&probes->objects, object);
	return object;
}

struct object *probes_object_at(const struct probes *probes, uint64_t addr)
{
	vec_foreach (object, &probes->objects)
		if (addr >= (*object)->start && addr < (*object)->end)
			return *object;
	return NULL;
}

static void drop_plans(struct object *object)
{
	vec_foreach (replacement, &object->replacements)
		trampoline_release(replacement->trampoline);
	vec_free(&object->replacements);
	claims_destroy(object->next_claims);
	object->next_claims = NULL;
}

void probes_abandon(struct probes *probes)
{
	vec_foreach (each, &probes->objects) {
		struct object *object = *each;

		vec_foreach (replacement, &object->replacements)
			if (replacement->trampoline && replacement->trampoline->addr)
				pools_deallocate(&probes->pools, replacement->trampoline->addr);
		drop_plans(object);
		vec_free(&object->next_semaphores);
		object->next_semaphores = object->semaphores;
		vec_unshare(&object->next_semaphores);
	}
}

static void free_object(struct object *object)
{
	drop_plans(object);
	map_foreach (entry, &object->trampolines)
		trampoline_release(entry->value);
	map_free(&object->trampolines);
	demands_free(&object->demands);
	claims_destroy(object->claims);
	vec_free(&object->semaphores);
	vec_free(&object->next_semaphores);
	image_close(object->image);
	free(object);
}

void probes_drop_object(struct probes *probes, struct object *object)
{
	map_foreach (entry, &object->trampolines)
		probes_retire(probes, entry->value);
	vec_foreach (semaphore, &object->semaphores)
		journal_remove(&probes->journal, *semaphore + object->bias);
	if (probes->residence.agent)
		journal_flush(&probes->journal, &probes->memory, probes->residence.agent,
		              &probes->residence.config);
	vec_remove_value(&probes->objects, object);
	free_object(object);
}

void probes_retire(struct probes *probes, const struct trampoline *trampoline)
{
	if (!trampoline->addr)
		return;
	vec_foreach (window, &trampoline->windows) {
		struct patch patches[PATCHES_PER_WINDOW];

		for (size_t i = trampoline_patches(trampoline, window, patches); i--;)
			journal_remove(&probes->journal, patches[i].addr);
	}
	if (probes->pinned)
		return;
	vec_foreach (mark, &trampoline->marks)
		pools_deallocate(
		        &probes->pools,
		        (uintptr_t)map_remove(&probes->steps, trampoline->addr + mark->offset));
	pools_deallocate(&probes->pools, trampoline->addr);
}

static void sort_distinct(address_vec *addresses)
{
	size_t kept = 0;

	vec_sort(addresses, address_compare);
	vec_foreach (addr, addresses)
		if (!kept || *addr != addresses->items[kept - 1])
			addresses->items[kept++] = *addr;
	addresses->count = kept;
}

/* Takes a unit's trampoline out of an earlier attempt at this change, if it has one there. */
static void take_back(struct object *object, struct map *places, uint64_t unit)
{
	size_t place = (uintptr_t)map_remove(places, unit);

	if (!place)
		return;
	trampoline_release(object->replacements.items[place - 1].trampoline);
	vec_swap_remove(&object->replacements, place - 1);
	if (place <= object->replacements.count)
		map_put(places, object->replacements.items[place - 1].unit, (void *)place);
}

/* Returns the trampoline that the unit will have, or NULL. `places` has the units that have a
 * replacement, each with one more than its index. */
static const struct trampoline *plan_one(struct probes *probes, struct object *object,
                                         uint64_t unit, const struct plan_limits *limits,
                                         struct map *places)
{
	size_t place = (uintptr_t)map_get(places, unit);
	const struct trampoline *planted = map_get(&object->trampolines, unit);
	const struct trampoline *latest =
	        place ? object->replacements.items[place - 1].trampoline : planted;

	if (demands_key(&object->demands, unit) == (latest ? latest->key : 0))
		return latest;
	take_back(object, places, unit);
	if (!object->next_claims)
		object->next_claims = claims_copy(object->claims);
	struct trampoline *next = demands_make(&object->demands, unit, limits, object->next_claims,
	                                       &probes->residence);

	if (next || planted)
		vec_push(&object->replacements, (struct replacement){unit, next});
	return next;
}

bool probes_plan(struct probes *probes, struct object *object, const struct plan_limits *limits,
                 void (*tick)(void *context), void *context)
{
	struct demands *demands = &object->demands;
	struct map places = {0};
	bool has_unwanted_trap = false;

	if (!probes->idle_site)
		probes->idle_site =
		        residence_add(&probes->residence, &(struct site){.kind = SITE_INSTRUCTION},
		                      sizeof(struct site));
	sort_distinct(&object->next_semaphores);
	sort_distinct(&demands->dirty);
	for (size_t i = 0; i < object->replacements.count; i++)
		map_put(&places, object->replacements.items[i].unit, (void *)(i + 1));
	for (enum demand_turn turn = 0; turn < DEMAND_TURNS; turn++)
		vec_foreach (unit, &demands->dirty) {
			if (demands_turn(demands, *unit) != turn)
				continue;
			size_t before = object->replacements.count;

			has_unwanted_trap |= demands_find_unwanted_trap(
			        demands, *unit, plan_one(probes, object, *unit, limits, &places));
			if (object->replacements.count > before)
				tick(context);
		}
	map_free(&places);
	vec_free(&demands->dirty);
	return !has_unwanted_trap;
}

bool probes_have_changes(const struct probes *probes)
{
	vec_foreach (each, &probes->objects) {
		const struct object *object = *each;

		if (object->replacements.count ||
		    object->semaphores.count != object->next_semaphores.count)
			return true;
		for (size_t i = 0; i < object->semaphores.count; i++)
			if (object->semaphores.items[i] != object->next_semaphores.items[i])
				return true;
	}
	return false;
}

bool probes_will_trap(const struct probes *probes)
{
	vec_foreach (object, &probes->objects)
		vec_foreach (replacement, &(*object)->replacements)
			if (replacement->trampoline)
				vec_foreach (window, &replacement->trampoline->windows)
					if (window->diversion == DIVERT_TRAP)
						return true;
	return false;
}

static uint64_t copy_in(const struct trampoline *trampoline, uint64_t pc, bool after_hooks)
{
	return trampoline && trampoline->addr ? trampoline_copy_of(trampoline, pc, after_hooks) : 0;
}

/* A unit may have borrowed a window from a neighbour, within the reach of a short jump. */
static uint64_t find_copy(const struct object *object, uint64_t pc, bool after_hooks)
{
	uint64_t addr = pc - object->bias, copy = 0;
	const struct code_range *range = image_range_at(object->image, addr);
	size_t count;

	if (!range) {
		map_foreach (entry, &object->trampolines)
			copy = copy ? copy : copy_in(entry->value, pc, after_hooks);
		return copy;
	}
	const struct code_range *ranges = image_ranges(object->image, &count);

	while (range > ranges && range[-1].addr + range[-1].size + NEIGHBOURHOOD > addr)
		range--;
	for (; !copy && range < ranges + count && range->addr < addr + NEIGHBOURHOOD; range++)
		copy = copy_in(map_get(&object->trampolines, range->addr), pc, after_hooks);
	return copy;
}

uint64_t probes_redirect(const struct probes *probes, uint64_t pc, bool after_hooks)
{
	const struct object *object = probes_object_at(probes, pc);
	uint64_t copy = object && object->trampolines.count && !probes->is_bare
	                        ? find_copy(object, pc, after_hooks)
	                        : 0;

	if (!copy)
		return pc;
	return trampoline_mark_at(pools_find(&probes->pools, copy), copy)->is_door ? pc : copy;
}

uint64_t probes_trap_at(const struct probes *probes, uint64_t addr)
{
	const struct journal_record *record = journal_find(&probes->journal, addr);

	return record && record->kind == RECORD_PATCH ? record->value : 0;
}

void probes_copy(struct probes *copy, const struct probes *probes)
{
	*copy = (struct probes){
	        .memory = copy->memory, .idle_site = probes->idle_site, .pinned = probes->pinned};
	copy->is_bare = probes->is_bare;
	if (probes->is_bare)
		buffer_add(&copy->bare_sites, probes->bare_sites.data, probes->bare_sites.size);
	residence_copy(&copy->residence, &probes->residence);
	journal_copy(&copy->journal, &probes->journal);
	pools_copy(&copy->pools, &probes->pools);
	vec_foreach (each, &probes->objects) {
		const struct object *from = *each;
		struct object *object =
		        probes_add_object(copy, from->image, from->start, from->end, from->bias);

		object->trampolines = from->trampolines;
		map_unshare(&object->trampolines);
		map_foreach (entry, &object->trampolines) {
			((struct trampoline *)entry->value)->references++;
			vec_push(&object->demands.dirty, entry->key);
		}
		claims_destroy(object->claims);
		object->claims = claims_copy(from->claims);
		object->semaphores = from->semaphores;
		vec_unshare(&object->semaphores);
		object->demands.code = from->demands.code;
	}
}

void probes_deinit(struct probes *probes)
{
	vec_foreach (object, &probes->objects)
		free_object(*object);
	vec_free(&probes->objects);
	pools_free(&probes->pools);
	journal_free(&probes->journal);
	residence_free(&probes->residence);
	map_free(&probes->steps);
	buffer_free(&probes->bare_sites);
	memory_close(&probes->memory);
}
