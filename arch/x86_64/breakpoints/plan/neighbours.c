#include "arch/x86_64/breakpoints/plan/neighbours.h"

#include "base/macros.h"

typedef VEC(const struct body *) body_vec;

static struct span surroundings(const struct body *body, uint64_t margin)
{
	return (struct span){body->unit.addr - MIN_OF(body->unit.addr, margin),
	                     body_end(body) + margin};
}

static body_vec find_neighbours(struct code *code, const struct body *body, struct span around)
{
	const struct code_range *after = code_range_after(code, around.start);
	size_t first = after ? (size_t)(after - code->ranges) : code->range_count;
	body_vec found = {0};

	for (size_t i = first - (first > 0);
	     i < code->range_count && code->ranges[i].addr < around.end; i++) {
		const struct unit *unit =
		        code->ranges[i].is_plt ? NULL : code_unit_at(code, code->ranges[i].addr);

		if (unit && unit != &body->unit && !unit->problem)
			vec_push(&found, body_of(unit));
	}
	return found;
}

void neighbours_paddings(struct code *code, const struct body *body, uint64_t margin, span_vec *out)
{
	body_vec neighbours = find_neighbours(code, body, surroundings(body, margin));

	vec_foreach (padding, &body->paddings)
		vec_push(out, *padding);
	vec_foreach (neighbour, &neighbours)
		vec_foreach (padding, &(*neighbour)->paddings)
			vec_push(out, *padding);
	vec_free(&neighbours);
}

/* The window of an exit reaches back until it has room for a jump, or meets a way in. */
static bool is_wanted_by_exit(const struct body *lender, const struct step *step)
{
	uint64_t addr = step_addr(lender, step), end = addr + step->size;
	const struct unit_exit *exit = vec_floor(&lender->exits, addr, end + JUMP_SIZE);

	for (; exit && exit->addr >= addr; exit = exit > lender->exits.items ? exit - 1 : NULL) {
		if (exit->kind == EXIT_PART)
			continue;
		if (exit->addr == addr ||
		    (!(step[1].flags & STEP_WAY_IN) &&
		     exit->addr + listing_step_at(lender, exit->addr)->size < end + JUMP_SIZE))
			return true;
	}
	return false;
}

static bool can_lend(const struct body *lender, const struct step *step,
                     const struct body *borrower)
{
	uint16_t unfit = STEP_PADDING | STEP_BROKEN | STEP_PINNED | STEP_STAYS | STEP_NEWER;

	if (!step_is_reached(step) || (step->flags & unfit) || step->offset < JUMP_SIZE ||
	    (step == vec_last(&lender->steps) && kind_goes_on(step->kind) &&
	     !kind_is_call(step->kind)))
		return false;
	/* If it were moved, such a branch would skip the borrower's entry probe, or fire the
	 * lender's. */
	if (kind_is_branch(step->kind) &&
	    (body_holds(borrower, step->target) || step->target == lender->unit.addr))
		return false;
	return (step->kind == INSTRUCTION_PLAIN || step->kind == INSTRUCTION_CALL ||
	        step->kind == INSTRUCTION_JUMP || step->kind == INSTRUCTION_BRANCH) &&
	       !is_wanted_by_exit(lender, step);
}

static struct loan loan_at(const struct body *lender, const struct step *first,
                           const struct body *borrower)
{
	struct loan loan = {.addr = step_addr(lender, first)};

	for (const struct step *step = first; loan.size < 2 * JUMP_SIZE; step++) {
		if (step > vec_last(&lender->steps) || !can_lend(lender, step, borrower) ||
		    (step > first && (step->flags & (STEP_WAY_IN | STEP_TARGET))))
			return (struct loan){0};
		loan.size += step->size;
		loan.has_call |= step->kind == INSTRUCTION_CALL;
		loan.in_loop |= !!(step->flags & STEP_IN_LOOP);
	}
	return loan;
}

void neighbours_loans(struct code *code, const struct body *body, uint64_t margin, loan_vec *out)
{
	struct span around = surroundings(body, margin);
	body_vec neighbours = find_neighbours(code, body, around);

	vec_foreach (lender, &neighbours)
		vec_foreach (step, &(*lender)->steps) {
			uint64_t addr = step_addr(*lender, step);

			if (addr < around.start || addr >= around.end)
				continue;
			struct loan loan = loan_at(*lender, step, body);

			if (loan.size)
				vec_push(out, loan);
		}
	vec_free(&neighbours);
}
