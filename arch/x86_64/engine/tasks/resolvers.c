/* Which implementation an ifunc has chosen, from the slots that the loader has filled. */
#include <elf.h>
#include <string.h>

#include "engine/tasks/choice.h"
#include "symbols/image.h"

static bool is_implementation(const struct object *object, uint64_t addr, uint64_t resolver)
{
	const struct code_range *range = image_range_at(object->image, addr);

	return addr != resolver && image_is_code(object->image, addr) && !(range && range->is_plt);
}

/* The slots that the loader fills for an ifunc, in any object: by its resolver, or by a name. */
static void index_slots(struct space_task *task)
{
	vec_foreach (each, &task->space->patch_set.objects) {
		const struct object *object = *each;
		size_t count = 0;
		const struct relocation *relocations =
		        object->image ? image_relocations(object->image, &count) : NULL;

		for (const struct relocation *r = relocations; r && r < relocations + count; r++) {
			if (r->type == R_X86_64_IRELATIVE)
				vec_push(&task->slots,
				         (struct got_slot){object->bias + (uint64_t)r->addend,
				                           object->bias + r->addr});
			else if (r->symbol && !r->addend)
				vec_push(
				        &task->slots,
				        (struct got_slot){map_hash(r->symbol, strlen(r->symbol), 0),
				                          object->bias + r->addr});
		}
	}
	task->has_slots = true;
}

static uint64_t read_slots(struct choice *choice, uint64_t key, uint64_t resolver)
{
	vec_foreach (slot, &choice->task->slots) {
		uint64_t value;

		if (slot->key == key &&
		    memory_read(&choice->task->space->patch_set.memory, slot->addr, &value,
		                sizeof(value)) &&
		    is_implementation(choice->object, value - choice->object->bias, resolver))
			return value - choice->object->bias;
	}
	return 0;
}

static uint64_t resolve_from_slots(struct choice *choice, uint64_t resolver)
{
	size_t count;
	const struct symbol *symbols = image_symbols(choice->object->image, &count);

	if (!choice->task->has_slots)
		index_slots(choice->task);
	uint64_t chosen = read_slots(choice, resolver + choice->object->bias, resolver);

	for (size_t i = 0; !chosen && i < count; i++)
		if (symbols[i].addr == resolver && symbols[i].is_ifunc)
			chosen = read_slots(choice,
			                    map_hash(symbols[i].name, strlen(symbols[i].name), 0),
			                    resolver);
	return chosen;
}

uint64_t choice_resolve(struct choice *choice, uint64_t resolver)
{
	struct space *space = choice->task->space;
	const struct object *object = choice->object;

	vec_foreach (resolution, &space->observed.resolutions) {
		uint64_t chosen = resolution->chosen - object->bias;

		if (resolution->resolver == resolver + object->bias)
			return is_implementation(object, chosen, resolver) ? chosen : 0;
	}
	uint64_t chosen = resolve_from_slots(choice, resolver);

	if (chosen)
		vec_push(&space->observed.resolutions,
		         (struct resolution){resolver + object->bias, chosen + object->bias});
	else if (resolver <= UINT32_MAX)
		choice_want(choice, &(struct want){.addr = resolver,
		                                   .consumer = {CONSUMER_ENGINE, ON_RETURN,
		                                                (uint32_t)resolver}});
	return chosen;
}
