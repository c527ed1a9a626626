/* Lists the ways in which control leaves a unit. */
#include "breakpoints/code/code_private.h"

bool exits_plt_jump(struct code *code, uint64_t addr, struct instruction *jump)
{
	const struct code_range *range = image_range_at(code->img, addr);

	for (int i = 0; range && range->is_plt && i < LONGEST_PLT_ENTRY; i++, addr += jump->size) {
		if (!instruction_decode_in(code->img, addr, jump))
			break;
		if (jump->kind != INSTRUCTION_PLAIN)
			return jump->kind == INSTRUCTION_JUMP_INDIRECT && jump->displacement_at;
	}
	return false;
}

bool exits_plt_slot(struct code *code, uint64_t addr, uint64_t *slot)
{
	struct instruction jump;

	if (!exits_plt_jump(code, addr, &jump))
		return false;
	*slot = jump.target;
	return true;
}

static uint64_t function_of(const struct code_range *range)
{
	return range->owner ? range->owner : range->addr;
}

static bool stays_in_function(struct code *code, const struct body *body, uint64_t addr,
                              uint64_t target)
{
	const struct code_range *to = image_range_at(code->img, target);

	/* A part that jumps to its function's first byte is calling it. */
	if (to && body->range && function_of(to) == function_of(body->range) &&
	    target != function_of(to))
		return true;
	/* A jump into the middle of another function shares its body. Registers may have been
	 * pushed without the unwind tables saying so. */
	if (to && !to->is_plt && target != to->addr)
		return true;
	enum frame_state state = image_frame_state(code->img, addr);

	return state == FRAME_IN_USE || (state == FRAME_UNKNOWN && !to);
}

static void add_direct(struct code *code, struct body *body, uint64_t addr, uint64_t target)
{
	struct unit_exit exit = {.addr = addr, .kind = EXIT_JUMP, .target = target};
	uint64_t slot;

	if (exits_plt_slot(code, target, &slot)) {
		exit.kind = EXIT_INDIRECT;
		exit.operand = (struct site_operand){slot, NO_REGISTER, NO_REGISTER, 0, true};
		exit.operand_in_image = true;
	} else if (idioms_is_thunk(code, target, &exit.operand)) {
		if (image_frame_state(code->img, addr) == FRAME_IN_USE)
			return;
		exit.kind = EXIT_INDIRECT;
	} else if (stays_in_function(code, body, addr, target)) {
		exit.kind = EXIT_PART;
	}
	vec_push(&body->exits, exit);
}

/* Adds the parts that a table leads to. False if it may also lead to another function. */
static bool add_cases(struct code *code, struct body *body, const struct step *step)
{
	uint64_t addr = step_addr(body, step);
	size_t before = body->exits.count;
	const struct code_range *last = NULL;
	address_vec targets = {0};
	bool stays = true;

	indirect_examine(code, body, step, &targets);
	vec_sort(&targets, address_compare);
	vec_foreach (target, &targets) {
		/* clang points the cases that cannot happen at the function's end. */
		if (body_holds(body, *target) || *target == body_end(body))
			continue;
		const struct code_range *range = image_range_at(code->img, *target);

		if (range && range == last)
			continue;
		last = range;
		stays = stays && stays_in_function(code, body, addr, *target);
		if (range && (range->owner || !range->symbol || range->addr == *target))
			vec_push(&body->exits, (struct unit_exit){.addr = addr,
			                                          .kind = EXIT_PART,
			                                          .target = *target});
	}
	if (!stays)
		body->exits.count = before;
	vec_free(&targets);
	return stays;
}

static void add_indirect(struct code *code, struct body *body, const struct step *step)
{
	struct instruction jump = listing_decode(body, step);

	if ((step->flags & STEP_TABLE) && add_cases(code, body, step))
		return;
	if (jump.displacement_at || image_frame_state(code->img, jump.addr) != FRAME_IN_USE)
		vec_push(&body->exits,
		         (struct unit_exit){.addr = jump.addr,
		                            .kind = EXIT_INDIRECT,
		                            .operand = jump.operand,
		                            .operand_in_image = jump.displacement_at});
}

/* A call or a system call at the end is taken never to return. */
static void add_fall(struct code *code, struct body *body)
{
	const struct step *last = vec_last(&body->steps), *real = last;
	uint64_t addr = step_addr(body, last);

	while (real > body->steps.items && (real->flags & STEP_PADDING) &&
	       real->kind == INSTRUCTION_PLAIN && (real[-1].flags & STEP_REACHED))
		real--;
	if (!step_is_reached(last) || !kind_goes_on(last->kind) || kind_is_call(real->kind) ||
	    real->kind == INSTRUCTION_FIXED)
		return;
	uint64_t target = code_skip_padding(code, body_end(body));
	enum exit_kind kind = stays_in_function(code, body, addr, target) &&
	                                      image_frame_state(code->img, target) != FRAME_EMPTY
	                              ? EXIT_PART
	                              : EXIT_FALL;

	if (image_is_code(code->img, target))
		vec_push(&body->exits,
		         (struct unit_exit){.addr = addr, .kind = kind, .target = target});
}

/* Whether the code at addr can only spin or fault. */
static bool is_dead_end(struct code *code, uint64_t addr)
{
	const struct code_range *range = image_range_at(code->img, addr);
	const struct body *body = range && !range->is_plt ? code_listed_range(code, range) : NULL;

	if (!body || !body->is_regular || kind_goes_on(vec_last(&body->steps)->kind))
		return false;
	vec_foreach (step, &body->steps)
		if (kind_is_branch(step->kind)
		            ? !body_holds(body, step->target)
		            : kind_is_call(step->kind) || step->kind == INSTRUCTION_RETURN ||
		                      step->kind == INSTRUCTION_JUMP_INDIRECT)
			return false;
	return true;
}

/* A return right after a call has no room for a jump, so it pays to see whether that call can
 * return at all. */
static bool is_real_return(struct code *code, const struct body *body, const struct step *step)
{
	return !idioms_is_thunk_return(body, step) &&
	       !(step->offset && step[-1].kind == INSTRUCTION_CALL &&
	         !(step->flags & (STEP_TARGET | STEP_REFERRED)) && !body->is_opaque &&
	         is_dead_end(code, step[-1].target));
}

void exits_find(struct code *code, struct body *body)
{
	vec_foreach (step, &body->steps) {
		uint64_t addr = step_addr(body, step);

		if (!step_is_reached(step))
			continue;
		if (step->kind == INSTRUCTION_RETURN && is_real_return(code, body, step))
			vec_push(&body->exits,
			         (struct unit_exit){.addr = addr, .kind = EXIT_RETURN});
		else if (kind_is_branch(step->kind) && !body_holds(body, step->target))
			add_direct(code, body, addr, step->target);
		else if (step->kind == INSTRUCTION_JUMP_INDIRECT)
			add_indirect(code, body, step);
	}
	add_fall(code, body);
	body->unit.exits = body->exits.items;
	body->unit.exit_count = body->exits.count;
}
