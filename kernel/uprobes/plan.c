#include "kernel/uprobes/plan.h"

#include "base/map.h"
#include "base/mem.h"
#include "breakpoints/code/code.h"
#include "breakpoints/code/instruction.h"
#include "breakpoints/plan/survey.h"
#include "symbols/image.h"

enum {
	STACK_CHECK_MAX = 5, /* instructions */
	UNITS_MAX = 32,      /* that one function's tail calls are followed through */
};

struct uprobe_planner {
	struct image *image;
	struct survey *survey;
};

struct reached_unit {
	const struct unit *unit;
	bool is_shared;
};

struct planning {
	struct uprobe_planner *planner;
	struct uprobe_plan plan;
	VEC(struct reached_unit) units;
};

struct uprobe_planner *uprobe_planner_open(struct image *img)
{
	return mem_dup(&(struct uprobe_planner){img, survey_open(img)},
	               sizeof(struct uprobe_planner));
}

void uprobe_planner_close(struct uprobe_planner *planner)
{
	if (planner)
		survey_close(planner->survey);
	free(planner);
}

uint64_t uprobe_file_offset(const struct image *img, uint64_t addr)
{
	size_t count;
	const struct segment *segments = image_segments(img, &count);

	for (size_t i = 0; i < count; i++)
		if (addr - segments[i].addr < segments[i].file_size)
			return addr - segments[i].addr + segments[i].file_offset;
	return 0;
}

static bool reach(struct planning *planning, uint64_t addr, bool is_shared)
{
	const struct unit *unit = code_unit_at(survey_code(planning->planner->survey), addr);

	vec_foreach (known, &planning->units)
		if (known->unit == unit)
			return true;
	if (!unit || unit->problem || planning->units.count == UNITS_MAX)
		return false;
	vec_push(&planning->units, (struct reached_unit){unit, is_shared});
	return true;
}

static bool is_other_function(const struct planning *planning, uint64_t addr)
{
	const struct code_range *range = image_range_at(planning->planner->image, addr);

	return !range || (range->owner ?: range->addr) != planning->plan.entry;
}

/* A uprobe on a branch would fire whether or not it is taken, so it goes where the branch leads. */
static void add_jump(struct planning *planning, uint64_t addr, bool is_shared)
{
	struct instruction jump;

	if (!instruction_decode_in(planning->planner->image, addr, &jump))
		return;
	if (jump.kind == INSTRUCTION_BRANCH)
		vec_push(&planning->plan.exits, (struct uprobe_exit){jump.target, true, true});
	else if (jump.kind == INSTRUCTION_JUMP || jump.kind == INSTRUCTION_JUMP_INDIRECT)
		vec_push(&planning->plan.exits, (struct uprobe_exit){addr, is_shared, true});
}

static void add_exits(struct planning *planning, struct reached_unit from)
{
	for (size_t i = 0; i < from.unit->exit_count; i++) {
		const struct unit_exit *exit = &from.unit->exits[i];

		if (exit->kind == EXIT_RETURN)
			vec_push(&planning->plan.exits,
			         (struct uprobe_exit){exit->addr, .is_shared = from.is_shared});
		else if (exit->kind == EXIT_INDIRECT ||
		         (!reach(planning, exit->target,
		                 is_other_function(planning, exit->target)) &&
		          exit->kind == EXIT_JUMP))
			add_jump(planning, exit->addr, from.is_shared);
	}
}

/* A Go function first compares its stack with a limit, and starts again if that has had to grow. */
static uint64_t skip_stack_check(struct image *img, uint64_t addr)
{
	struct instruction instruction;
	uint64_t at = addr, growing = 0;

	for (int i = 0; i < STACK_CHECK_MAX && instruction_decode_in(img, at, &instruction); i++) {
		at += instruction.size;
		if (instruction.kind == INSTRUCTION_BRANCH &&
		    (!growing || growing == instruction.target)) {
			growing = instruction.target;
			addr = at;
		} else if (instruction.kind != INSTRUCTION_PLAIN) {
			break;
		}
	}
	return addr;
}

/* Arguments are not in vector registers, so a probe may as well follow the instructions for those.
 */
static void place_entry(struct planning *planning)
{
	struct image *img = planning->planner->image;
	struct uprobe_plan *plan = &planning->plan;
	survey_instruction_vec steps = {0};
	struct instruction instruction;
	uint64_t start = plan->entry;
	const uint8_t *bytes;

	while ((bytes = instruction_decode_in(img, plan->entry, &instruction)) &&
	       !uprobe_fits(bytes, instruction.size))
		plan->entry += instruction.size;
	if (!bytes || instruction.kind == INSTRUCTION_FIXED || instruction.kind == INSTRUCTION_HALT)
		plan->problem = "the kernel cannot run its first instruction out of place";
	survey_instructions(planning->planner->survey, start, &steps);
	vec_foreach (step, &steps)
		plan->loops_to_entry |= instruction_decode_in(img, step->addr, &instruction) &&
		                        (instruction.kind == INSTRUCTION_JUMP ||
		                         instruction.kind == INSTRUCTION_BRANCH ||
		                         instruction.kind == INSTRUCTION_LOOP) &&
		                        instruction.target >= start &&
		                        instruction.target <= plan->entry;
	vec_free(&steps);
	if (plan->is_on_goroutine && plan->loops_to_entry) {
		plan->entry = skip_stack_check(img, start);
		plan->loops_to_entry = plan->entry == start;
	}
}

struct uprobe_plan uprobe_plan_function(struct uprobe_planner *planner, uint64_t addr)
{
	struct planning planning = {planner, .plan.entry = addr};
	const struct unit *unit = code_unit_at(survey_code(planner->survey), addr);

	if (!unit || unit->problem)
		return (struct uprobe_plan){.problem = unit ? unit->problem : "it is not code"};
	reach(&planning, addr, false);
	for (size_t i = 0; i < planning.units.count; i++)
		add_exits(&planning, planning.units.items[i]);
	planning.plan.is_on_goroutine = unit->on_goroutine;
	place_entry(&planning);
	vec_free(&planning.units);
	return planning.plan;
}
