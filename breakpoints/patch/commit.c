/* The steps of a change for which the target's threads are stopped: see change.h. */
#include <string.h>

#include "base/macros.h"
#include "breakpoints/code/instruction.h"
#include "breakpoints/patch/agentless.h"
#include "breakpoints/patch/change.h"
#include "breakpoints/patch/leave_probe.h"
#include "breakpoints/plan/trampoline.h"
#include "symbols/image.h"

static void mark_as_agentless(struct patch_set *patch_set, uint64_t addr)
{
	struct journal_record mark = {
	        .addr = addr, .kind = RECORD_PATCH, .size = AGENTLESS_MARK_SIZE};

	memcpy(mark.patched, AGENTLESS_MARK, mark.size);
	if (!memory_read(&patch_set->memory, addr, mark.original, mark.size) ||
	    !memcmp(mark.original, mark.patched, mark.size))
		return;
	journal_add(&patch_set->journal, &mark);
	memory_write(&patch_set->memory, addr, mark.patched, mark.size);
}

static void prepare_agentless(struct patch_set *patch_set)
{
	const struct agent_mapping *agent_mapping = &patch_set->agent_mapping;
	size_t copied = patch_set->agentless_sites.size - agent_mapping->tables_inherited;

	if (agent_mapping->tables.size > copied)
		buffer_add(&patch_set->agentless_sites, agent_mapping->tables.data + copied,
		           agent_mapping->tables.size - copied);
	vec_foreach (each, &patch_set->objects) {
		const struct object *object = *each;
		uint64_t mark = object->replacements.count ? agentless_mark_at(object->image) : 0;

		if (mark)
			mark_as_agentless(patch_set, mark + object->bias);
	}
}

void change_reserve(struct patch_set *patch_set)
{
	vec_foreach (each, &patch_set->objects) {
		struct object *object = *each;

		if (!object->replacements.count)
			continue;
		object_will_change(object);
		map_reserve(&object->trampolines,
		            MAX_OF(object->trampolines.count, object->replacements.count));
	}
}

static void swap_trampolines(struct change *change, struct object *object)
{
	if (object->replacements.count)
		object_will_change(object);
	vec_foreach (replacement, &object->replacements) {
		struct trampoline *old = map_remove(&object->trampolines, replacement->unit);
		struct trampoline *next = replacement->trampoline;

		if (old)
			vec_push(&change->retired, old);
		if (next)
			map_put(&object->trampolines, replacement->unit, next);
		if (next && !next->addr && replacement->room)
			vec_push(&change->unused_rooms, replacement->room);
	}
	vec_free(&object->replacements);
	if (object->next_claims) {
		vec_push(&change->retired_claims, object->claims);
		object->claims = object->next_claims;
		object->next_claims = NULL;
	}
	vec_free(&object->words);
	object->words = object->next_words;
	vec_unshare(&object->words);
}

/* Go's signal handler turns the address of a fault into a return address, which its tables must
 * know, so such a pc is not moved into a trampoline. That is safe: no new patch lies over it, and
 * the handler never returns to it. */
static bool may_be_go_fault(const struct patch_set *patch_set, uint64_t pc)
{
	const struct object *object = patch_set_object_at(patch_set, pc);
	size_t size;
	const uint8_t *bytes = object && object->image && image_is_go(object->image)
	                               ? image_bytes(object->image, pc - object->bias, &size)
	                               : NULL;

	return bytes && instruction_may_fault(bytes, size);
}

void change_withdraw(struct change *change, struct patch_set *patch_set,
                     resumption_vec *resumptions)
{
	change_check_again(change, patch_set);
	vec_foreach (resumption, resumptions)
		resumption->stays = !leave_probe_is_needed(patch_set, resumption->pc) &&
		                    may_be_go_fault(patch_set, resumption->pc);
	patch_set_translate(patch_set, resumptions);
	records_undo(&change->old, &patch_set->memory);
	if (change->has_journal) {
		struct journal last = patch_set->journal;

		patch_set->journal = change->journal;
		change->journal = last;
	} else {
		change_record(change, &patch_set->journal);
	}
	if (patch_set->is_agentless)
		prepare_agentless(patch_set);
	agent_mapping_confirm(&patch_set->agent_mapping);
	vec_foreach (object, &patch_set->objects)
		swap_trampolines(change, *object);
	vec_foreach (resumption, resumptions)
		if (!resumption->stays)
			resumption->pc = patch_set_redirect(patch_set, resumption->pc, false);
}

void change_plant(struct change *change, struct patch_set *patch_set)
{
	patch_set_flush_journal(patch_set);
	records_apply(&change->fresh, change->fresh_order, &patch_set->memory);
}

void change_tidy(const struct change *change, struct patch_set *patch_set)
{
	vec_foreach (room, &change->unused_rooms)
		pools_deallocate(&patch_set->pools, *room);
	vec_foreach (trampoline, &change->retired)
		patch_set_free_room(patch_set, *trampoline);
}
