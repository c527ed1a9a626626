/* The objects of an address space, and looking things up in them. change.h changes them. */
#include "breakpoints/patch/patch_set.h"

#include "base/mem.h"
#include "breakpoints/patch/leave_probe.h"
#include "breakpoints/patch/unit_probes.h"
#include "breakpoints/plan/trampoline.h"
#include "symbols/image.h"

enum {
	NEIGHBOURHOOD = 512 /* bytes; more than a short jump can reach */
};

struct object *patch_set_add_object(struct patch_set *patch_set, struct image *img, uint64_t start,
                                    uint64_t end, uint64_t bias)
{
	struct object *object = mem_zalloc(sizeof(*object));

	*object = (struct object){.image = image_use(img),
	                          .start = start,
	                          .end = end,
	                          .bias = bias,
	                          .patched_pages = mem_zalloc(sizeof(struct patched_pages)),
	                          .claims = claims_create(),
	                          .demands.bias = bias};
	vec_push(&patch_set->objects, object);
	return object;
}

struct object *patch_set_object_at(const struct patch_set *patch_set, uint64_t addr)
{
	vec_foreach (object, &patch_set->objects)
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

void patch_set_abandon(struct patch_set *patch_set)
{
	vec_foreach (each, &patch_set->objects) {
		struct object *object = *each;

		vec_foreach (replacement, &object->replacements)
			pools_deallocate(&patch_set->pools, replacement->room);
		drop_plans(object);
		vec_free(&object->next_words);
		object->next_words = object->words;
		vec_unshare(&object->next_words);
	}
}

static void drop_trampolines(struct object *object)
{
	if (!share_leave(&object->share))
		return;
	map_foreach (entry, &object->trampolines)
		trampoline_release(entry->value);
	map_free(&object->trampolines);
	patched_pages_forget(object->patched_pages);
	free(object->patched_pages);
}

void object_will_change(struct object *object)
{
	if (!share_has_others(&object->share)) {
		patched_pages_forget(object->patched_pages);
		return;
	}
	struct object common = *object;

	object->share = (struct share){0};
	object->patched_pages = mem_zalloc(sizeof(struct patched_pages));
	map_unshare(&object->trampolines);
	map_foreach (entry, &object->trampolines)
		((struct trampoline *)entry->value)->references++;
	drop_trampolines(&common);
}

void object_clear_demands(struct object *object)
{
	if (!object->demands.units.count) /* as in a child that did not inherit them */
		map_foreach (entry, &object->trampolines)
			vec_push(&object->demands.dirty, entry->key);
	demands_clear(&object->demands);
	object->next_words.count = 0;
}

static void free_object(struct object *object)
{
	drop_plans(object);
	drop_trampolines(object);
	demands_free(&object->demands);
	claims_destroy(object->claims);
	vec_free(&object->words);
	vec_free(&object->next_words);
	image_end_use(object->image);
	free(object);
}

void patch_set_flush_journal(struct patch_set *patch_set)
{
	if (patch_set->agent_mapping.agent)
		journal_flush(&patch_set->journal, &patch_set->memory,
		              patch_set->agent_mapping.agent, &patch_set->agent_mapping.config);
}

void patch_set_record_pool(struct patch_set *patch_set, enum record_kind kind, uint64_t addr,
                           uint64_t size)
{
	if (kind == RECORD_FREE)
		journal_remove(&patch_set->journal, addr);
	else if (addr)
		journal_add(&patch_set->journal,
		            &(struct journal_record){.addr = addr, .value = size, .kind = kind});
	patch_set_flush_journal(patch_set);
}

void patch_set_free_room(struct patch_set *patch_set, const struct trampoline *trampoline)
{
	if (!trampoline->addr || patch_set->pinned)
		return;
	for (size_t i = 0; patch_set->steps.count && i < trampoline->marks.count; i++) {
		uint64_t pc = trampoline->addr + trampoline->marks.items[i].offset;

		pools_deallocate(&patch_set->pools, (uintptr_t)map_remove(&patch_set->steps, pc));
	}
	pools_deallocate(&patch_set->pools, trampoline->addr);
}

static void forget_patches(struct patch_set *patch_set, const struct trampoline *trampoline)
{
	vec_foreach (window, &trampoline->windows) {
		struct patch patches[PATCHES_PER_WINDOW];

		for (size_t i = trampoline_patches(trampoline, window, patches); i--;)
			journal_remove(&patch_set->journal, patches[i].addr);
	}
}

void patch_set_drop_object(struct patch_set *patch_set, struct object *object)
{
	map_foreach (entry, &object->trampolines) {
		forget_patches(patch_set, entry->value);
		patch_set_free_room(patch_set, entry->value);
	}
	vec_foreach (word, &object->words)
		journal_remove(&patch_set->journal, word->addr);
	patch_set_flush_journal(patch_set);
	vec_remove_value(&patch_set->objects, object);
	free_object(object);
}

static void sort_words(record_vec *words)
{
	size_t kept = 0;

	vec_sort(words, address_compare);
	vec_foreach (word, words)
		if (!kept || word->addr != words->items[kept - 1].addr)
			words->items[kept++] = *word;
	words->count = kept;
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

/* Returns the trampoline that the unit will have, or NULL. `places` maps each unit that has a
 * replacement to one more than its index. */
static const struct trampoline *plan_one(struct patch_set *patch_set, struct object *object,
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
	struct trampoline *next = unit_probes_make(&object->demands, unit, limits,
	                                           object->next_claims, &patch_set->agent_mapping);

	if (next || planted)
		vec_push(&object->replacements, (struct replacement){unit, next, 0});
	return next;
}

bool patch_set_plan(struct patch_set *patch_set, struct object *object,
                    const struct plan_limits *limits, bool (*tick)(void *context), void *context)
{
	struct demands *demands = &object->demands;
	struct map places = {0};
	bool has_unwanted_trap = false, is_wanted = true;

	if (!patch_set->idle_site)
		patch_set->idle_site = agent_mapping_add(&patch_set->agent_mapping,
		                                         &(struct site){.kind = SITE_INSTRUCTION},
		                                         sizeof(struct site));
	sort_words(&object->next_words);
	sort_distinct(&demands->dirty);
	for (size_t i = 0; i < object->replacements.count; i++)
		map_put(&places, object->replacements.items[i].unit, (void *)(i + 1));
	for (enum demand_turn turn = 0; turn < DEMAND_TURNS; turn++)
		vec_foreach (unit, &demands->dirty) {
			if (!is_wanted || demands_turn(demands, *unit) != turn)
				continue;
			size_t before = object->replacements.count;

			has_unwanted_trap |= unit_probes_find_unwanted_trap(
			        demands, *unit,
			        plan_one(patch_set, object, *unit, limits, &places));
			if (object->replacements.count > before)
				is_wanted = tick(context);
		}
	map_free(&places);
	vec_free(&demands->dirty);
	return !has_unwanted_trap;
}

bool patch_set_has_changes(const struct patch_set *patch_set)
{
	vec_foreach (each, &patch_set->objects) {
		const struct object *object = *each;

		if (object->replacements.count || object->words.count != object->next_words.count)
			return true;
		for (size_t i = 0; i < object->words.count; i++)
			if (object->words.items[i].addr != object->next_words.items[i].addr)
				return true;
	}
	return false;
}

bool patch_set_will_trap(const struct patch_set *patch_set)
{
	vec_foreach (object, &patch_set->objects)
		vec_foreach (replacement, &(*object)->replacements)
			if (replacement->trampoline)
				vec_foreach (window, &replacement->trampoline->windows)
					if (window->diversion == DIVERT_TRAP)
						return true;
	return false;
}

void patch_set_translate(struct patch_set *patch_set, resumption_vec *resumptions)
{
	vec_foreach (resumption, resumptions)
		if (!leave_probe_translate(patch_set, &resumption->pc, &resumption->sp, NULL))
			patch_set->pinned = true;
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

uint64_t patch_set_redirect(const struct patch_set *patch_set, uint64_t pc, bool after_hooks)
{
	const struct object *object = patch_set_object_at(patch_set, pc);
	uint64_t copy = object && object->trampolines.count && !patch_set->is_agentless
	                        ? find_copy(object, pc, after_hooks)
	                        : 0;

	if (!copy)
		return pc;
	return trampoline_mark_at(pools_find(&patch_set->pools, copy), copy)->is_way_in ? pc : copy;
}

uint64_t patch_set_trap_at(const struct patch_set *patch_set, uint64_t addr)
{
	const struct journal_record *record = journal_find(&patch_set->journal, addr);

	return record && record->kind == RECORD_PATCH ? record->value : 0;
}

static struct object *inherit_object(struct object *from, bool with_demands)
{
	struct object *object = mem_zalloc(sizeof(*object));

	*object = (struct object){.image = image_use(from->image),
	                          .start = from->start,
	                          .end = from->end,
	                          .bias = from->bias,
	                          .trampolines = from->trampolines,
	                          .patched_pages = from->patched_pages,
	                          .share = share_extend(&from->share),
	                          .claims = claims_retain(from->claims),
	                          .words = from->words,
	                          .next_words = from->words,
	                          .is_chosen = with_demands && from->is_chosen,
	                          .demands.bias = from->bias};
	vec_unshare(&object->words);
	vec_unshare(&object->next_words);
	if (with_demands)
		demands_share(&object->demands, &from->demands);
	return object;
}

void patch_set_inherit(struct patch_set *child, struct patch_set *parent, bool with_demands)
{
	*child = (struct patch_set){.memory = child->memory,
	                            .pinned = parent->pinned,
	                            .is_agentless = parent->is_agentless};
	if (parent->agentless_sites.size)
		buffer_add(&child->agentless_sites, parent->agentless_sites.data,
		           parent->agentless_sites.size);
	agent_mapping_inherit(&child->agent_mapping, &parent->agent_mapping);
	if (parent->idle_site < child->agent_mapping.tables_written)
		child->idle_site = parent->idle_site;
	journal_share(&child->journal, &parent->journal);
	pools_share(&child->pools, &parent->pools);
	vec_foreach (object, &parent->objects)
		vec_push(&child->objects, inherit_object(*object, with_demands));
}

void patch_set_deinit(struct patch_set *patch_set)
{
	vec_foreach (object, &patch_set->objects)
		free_object(*object);
	vec_free(&patch_set->objects);
	pools_free(&patch_set->pools);
	journal_free(&patch_set->journal);
	agent_mapping_free(&patch_set->agent_mapping);
	map_free(&patch_set->steps);
	buffer_free(&patch_set->agentless_sites);
	memory_close(&patch_set->memory);
}
