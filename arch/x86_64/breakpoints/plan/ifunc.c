#include "breakpoints/plan/survey.h"

#include "breakpoints/code/instruction.h"
#include "symbols/image.h"

/* A resolver takes the address of each candidate relative to rip. */
static bool names_function(struct image *img, const struct instruction *instruction)
{
	if (instruction->kind != INSTRUCTION_PLAIN || !instruction->displacement_at)
		return false;
	const struct code_range *range = image_range_at(img, instruction->target);

	return range && range->addr == instruction->target && !range->is_plt;
}

void survey_ifunc_candidates(struct image *img, uint64_t addr, address_vec *out)
{
	const struct code_range *range = image_range_at(img, addr);
	struct instruction instruction;

	for (uint64_t at = addr; range && at < range->addr + range->size; at += instruction.size) {
		if (!instruction_decode_in(img, at, &instruction))
			break;
		if (names_function(img, &instruction))
			vec_push(out, instruction.target);
	}
}

struct verdict survey_ifunc(struct survey *survey, struct image *img, uint64_t addr)
{
	address_vec candidates = {0};
	struct verdict all = {0};

	survey_ifunc_candidates(img, addr, &candidates);
	vec_foreach (candidate, &candidates)
		verdict_add(&all, survey_function(survey, *candidate));
	vec_free(&candidates);
	if (all.engine == PROBE_NONE && !all.reason)
		all.reason = "an ifunc whose implementation is known only once it runs";
	return all;
}
