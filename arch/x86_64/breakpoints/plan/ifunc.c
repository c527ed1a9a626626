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

struct verdict survey_ifunc(struct survey *survey, struct image *img, uint64_t addr)
{
	const struct code_range *range = image_range_at(img, addr);
	struct verdict all = {0};
	struct instruction instruction;

	for (uint64_t at = addr; range && at < range->addr + range->size; at += instruction.size) {
		if (!instruction_decode_in(img, at, &instruction))
			break;
		if (names_function(img, &instruction))
			verdict_add(&all, survey_function(survey, instruction.target));
	}
	if (all.engine == PROBE_NONE && !all.reason)
		all.reason = "an ifunc whose implementation is known only once it runs";
	return all;
}
