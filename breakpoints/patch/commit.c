/* The steps of a change for which the target's threads are stopped: see change.h. */
#include <string.h>

#include "arch/x86_64/breakpoints/code/instruction.h"
#include "base/macros.h"
#include "breakpoints/patch/agentless.h"
#include "breakpoints/patch/change.h"
#include "breakpoints/patch/leave_probe.h"
#include "breakpoints/plan/trampoline.h"
#include "symbols/image.h"

static void mark_as_bare(struct probes *probes, uint64_t addr)
{
	struct journal_record mark = {.addr = addr, .kind = RECORD_PATCH, .size = BARE_MARK_SIZE};

	memcpy(mark.patched, BARE_MARK, mark.size);
	if (!memory_read(&probes->memory, addr, mark.original, mark.size) ||
	    !memcmp(mark.original, mark.patched, mark.size))
		return;
	journal_add(&probes->journal, &mark);
	memory_write(&probes->memory, addr, mark.patched, mark.size);
}

static void prepare_bare(struct probes *probes)
{
	const struct residence *residence = &probes->residence;
	size_t copied = probes->bare_sites.size - residence->tables_inherited;

	if (residence->tables.size > copied)
		buffer_add(&probes->bare_sites, residence->tables.data + copied,
		           residence->tables.size - copied);
	vec_foreach (each, &probes->objects) {
		const struct object *object = *each;
		uint64_t mark = object->replacements.count ? bare_mark_at(object->image) : 0;

		if (mark)
			mark_as_bare(probes, mark + object->bias);
	}
}

void change_reserve(struct probes *probes)
{
	vec_foreach (each, &probes->objects) {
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
	vec_free(&object->semaphores);
	object->semaphores = object->next_semaphores;
	vec_unshare(&object->semaphores);
}

/* Go's handler makes the address of a fault a return address, so that must stay its own. No new
 * patch lies over it, and a handler never returns to it under an older one. */
static bool may_be_go_fault(const struct probes *probes, uint64_t pc)
{
	const struct object *object = probes_object_at(probes, pc);
	size_t size;
	const uint8_t *bytes = object && object->image && image_is_go(object->image)
	                               ? image_bytes(object->image, pc - object->bias, &size)
	                               : NULL;

	return bytes && instruction_may_fault(bytes, size);
}

void change_withdraw(struct change *change, struct probes *probes, resumption_vec *resumptions)
{
	change_check_again(change, probes);
	vec_foreach (resumption, resumptions)
		resumption->stays = !settle_is_needed(probes, resumption->pc) &&
		                    may_be_go_fault(probes, resumption->pc);
	probes_translate(probes, resumptions);
	records_undo(&change->old, &probes->memory);
	if (change->has_journal) {
		struct journal last = probes->journal;

		probes->journal = change->journal;
		change->journal = last;
	} else {
		change_record(change, &probes->journal);
	}
	if (probes->is_bare)
		prepare_bare(probes);
	residence_confirm(&probes->residence);
	vec_foreach (object, &probes->objects)
		swap_trampolines(change, *object);
	vec_foreach (resumption, resumptions)
		if (!resumption->stays)
			resumption->pc = probes_redirect(probes, resumption->pc, false);
}

void change_plant(struct change *change, struct probes *probes)
{
	probes_flush_journal(probes);
	records_apply(&change->fresh, change->fresh_order, &probes->memory);
}

void change_tidy(const struct change *change, struct probes *probes)
{
	vec_foreach (room, &change->unused_rooms)
		pools_deallocate(&probes->pools, *room);
	vec_foreach (trampoline, &change->retired)
		probes_free_room(probes, *trampoline);
}
