#include "engine/tasks/shadow_stack.h"

#include "breakpoints/plan/survey.h"
#include "engine/concerns/parking.h"
#include "engine/state/images.h"
#include "engine/tasks/choice.h"
#include "symbols/image.h"
#include "tracer/proc/layout.h"

enum {
	NEARBY_BYTES = 96,
	OPCODE_MOVE = 0xb8, /* plus a register */
};

static const char request[4] = "\x01\x50"; /* ARCH_SHSTK_ENABLE */
static const char number[4] = "\x9e";      /* of arch_prctl */
static const char instruction[2] = {0x0f, 0x05};

static bool is_near_call(const struct image *img, uint64_t at, uint64_t start)
{
	uint64_t from = at - MIN_OF(at - start, (uint64_t)NEARBY_BYTES), to = at + NEARBY_BYTES;

	return image_find(img, from, to, number, sizeof(number)) &&
	       image_find(img, at, to, instruction, sizeof(instruction));
}

/* The instruction that holds the constant at addr, or 0. A loader's start has no unwind entry. */
static uint64_t find_instruction(struct image *img, uint64_t addr)
{
	survey_instruction_vec instructions = {0};
	uint8_t opcode = 0;

	if (!image_range_at(img, addr)) {
		image_read(img, addr - 1, &opcode, sizeof(opcode));
		return (opcode & ~7) == OPCODE_MOVE ? addr - 1 : 0;
	}
	struct survey *survey = survey_open(img);

	survey_instructions(survey, addr, &instructions);
	const struct survey_instruction *found = vec_floor(&instructions, addr, addr);
	uint64_t start = found ? found->addr : 0;

	vec_free(&instructions);
	survey_close(survey);
	return start;
}

static void search_segment(struct image *img, uint64_t start, address_vec *out)
{
	for (uint64_t at = start;
	     (at = image_find(img, at + 1, UINT64_MAX, request, sizeof(request)));) {
		uint64_t site = is_near_call(img, at, start) ? find_instruction(img, at) : 0;

		if (site)
			vec_push(out, site);
	}
}

/* In a process that was attached to, a program's code is not read for this alone. */
void shadow_stack_watch(struct choice *choice)
{
	struct image *img = choice->object->image;
	size_t count = 0;
	const struct segment *segments = img ? image_segments(img, &count) : NULL;

	if (!img || !(choice->loaded->is_program || choice->loaded->is_loader) ||
	    !(choice->task->is_fresh || choice->object->demands.code))
		return;
	struct file_clues *clues = images_clues(choice->task->space->engine, img);

	for (size_t i = 0; i < count && !clues->has_shadow_sites; i++)
		if (segments[i].executable)
			search_segment(img, segments[i].addr, &clues->shadow_sites);
	clues->has_shadow_sites = true;
	vec_foreach (site, &clues->shadow_sites)
		choice_want(choice, &(struct want){.addr = *site,
		                                   .consumer = {CONSUMER_ENGINE, ON_INSTRUCTION,
		                                                SHADOW_STACK_PROBE}});
}
