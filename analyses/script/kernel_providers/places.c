#include "analyses/script/kernel_providers/places.h"

#include "analyses/script/probes_private.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"

/* A routine, with what decides when it runs among those of its site. */
struct numbered {
	const char *text;
	enum routine_stage stage;
	uint32_t probe_id;
	int index;
};

bool search_check_routine(const struct search *search, const char *routine, struct error *err)
{
	struct dict_entry *entry =
	        dict_add(&search->probes->checked_routines, dict_text(routine, 0));
	struct error why = {0};

	if (!entry->value)
		entry->value = mem_strdup(
		        script_type_of(search->probes->script, routine, &why) ? "" : why.message);
	return !*(const char *)entry->value || error_set(err, "%s", (const char *)entry->value);
}

/* Equal texts of different probes are one routine only if they keep notes, or if the probes differ
 * just in their function. Otherwise each has its own, so that probes fire in the order of ids. */
static struct dict_key key_of(const struct probe *probe, const struct probe_place *place)
{
	bool is_shared = place->stage != STAGE_FIRING || *probe->names[VM_FUNCTION];

	return dict_text(place->routine, is_shared ? place->stage : (uint64_t)probe->id << 2);
}

static int compare_numbered(const void *left, const void *right)
{
	const struct dict_entry *const *first = left, *const *second = right;
	const struct numbered *a = (*first)->value, *b = (*second)->value;

	return COMPARE(a->stage, b->stage)
	               ?: COMPARE(a->probe_id, b->probe_id) ?: COMPARE((*first)->index, (*second)->index);
}

void probes_number_routines(struct script_probes *probes)
{
	VEC(struct dict_entry *) sorted = {0};

	vec_foreach (probe, &probes->all) {
		vec_foreach (place, &(*probe)->places) {
			struct dict_entry *entry =
			        place->routine ? dict_add(&probes->routines, key_of(*probe, place))
			                       : NULL;

			if (!entry || entry->value)
				continue;
			entry->value = mem_dup(
			        &(struct numbered){place->routine, place->stage, (*probe)->id, 0},
			        sizeof(struct numbered));
			vec_push(&sorted, entry);
		}
	}
	vec_sort(&sorted, compare_numbered);
	vec_foreach (entry, &sorted) {
		struct numbered *routine = (*entry)->value;

		routine->index = (int)probes->routine_texts.count;
		vec_push(&probes->routine_texts, routine->text);
	}
	vec_free(&sorted);
}

static bool does_nothing(const struct script *script, int routine)
{
	const struct vm_instruction *code = vm_program_at(script->program, script->program->code);

	return code[script->routines.items[routine]].op == VM_END;
}

void probes_kernel_places(const struct script_probes *probes, const struct probe *probe,
                          kernel_place_vec *out)
{
	const struct script *script = probes->script;

	vec_foreach (from, &probe->places) {
		struct kernel_place place = {from->site, NO_ROUTINE, from->key,
		                             from->is_for_any_task};

		if (from->routine) {
			const struct numbered *routine =
			        dict_get(&probes->routines, key_of(probe, from));

			place.routine = routine->index;
		}
		if (place.routine == NO_ROUTINE || !does_nothing(script, place.routine))
			vec_push(out, place);
	}
}
