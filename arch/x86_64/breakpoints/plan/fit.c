/* The planner's search. A site is fitted by moving its instruction, and then looking for the
 * cheapest way to make the rule in planner.h hold again. */
#include "arch/x86_64/breakpoints/plan/planner.h"

#include <limits.h>

#include "base/macros.h"

enum {
	COST_MOVE = 1,
	COST_BRANCH = 2,
	COST_PATCH = 2,
	COST_SHORT = 6,
	COST_CALL = 10, /* a moved call spoils the prediction of returns */
	COST_LOOP = 8,  /* for a patch that is passed on every turn */
	COST_CRAMPED = 8,
	COST_EVICTION = 8,
	COST_LOAN = 40, /* it slows a function that nobody asked about */
	FIRST_BUDGET = 6,
	LAST_BUDGET = 160,
	MOST_TRIES = 20000, /* for one site */
};

/* A point to which the search can go back. */
struct checkpoint {
	size_t undos, unresolved;
	int budget;
};

static void mark_written(struct planner *p, int i, bool is_written)
{
	enum diversion diversion = p->nodes[i].choice.diversion;

	memset(written_at(p, addr_of(p, i)), is_written, diversion_size(diversion));
	if (diversion == DIVERT_SHORT)
		memset(written_at(p, pad_of(p, i)), is_written, JUMP_SIZE);
	if (p->nodes[i].choice.loan_size)
		memset(written_at(p, pad_of(p, i) - JUMP_SIZE), is_written,
		       p->nodes[i].choice.loan_size);
}

static void replace(struct planner *p, int i, struct choice choice)
{
	mark_written(p, i, false);
	p->nodes[i].choice = choice;
	mark_written(p, i, true);
}

static void choose(struct planner *p, int i, enum diversion diversion)
{
	vec_push(&p->undos, (struct undo){i, p->nodes[i].choice});
	replace(p, i, (struct choice){.is_moved = true, .diversion = diversion});
}

static struct checkpoint checkpoint(const struct planner *p)
{
	return (struct checkpoint){p->undos.count, p->unresolved.count, p->budget};
}

static void go_back(struct planner *p, struct checkpoint to)
{
	while (p->undos.count > to.undos) {
		struct undo undo = p->undos.items[--p->undos.count];

		replace(p, undo.step, undo.before);
	}
	p->unresolved.count = to.unresolved;
	p->budget = to.budget;
}

static bool spend(struct planner *p, int cost)
{
	p->budget -= cost;
	if (p->budget < 0)
		p->shortfall = MIN_OF(p->shortfall, -p->budget);
	return p->budget >= 0;
}

static bool move(struct planner *p, int i)
{
	const struct step *step = &p->steps[i];

	if (p->nodes[i].choice.is_moved)
		return true;
	/* An int3 of the program's own can also serve as our trap, but is never moved to make
	 * room. */
	if (planner_why_unmovable(p, step) || step->kind == INSTRUCTION_FIXED ||
	    (step->flags & STEP_STAYS))
		return false;
	choose(p, i, DIVERT_NONE);
	vec_push(&p->unresolved, i);
	if (kind_is_call(step->kind) || step->kind == INSTRUCTION_HALT)
		return spend(p, COST_CALL);
	return spend(p, kind_is_branch(step->kind) ? COST_BRANCH : COST_MOVE);
}

static bool is_fallen_into(const struct planner *p, int i)
{
	return i && (p->steps[i - 1].flags & STEP_REACHED) && kind_goes_on(p->steps[i - 1].kind);
}

bool planner_needs_patch(const struct planner *p, int i)
{
	if (p->nodes[i].is_way_in || (is_fallen_into(p, i) && !p->nodes[i - 1].choice.is_moved))
		return true;
	for (int from = p->nodes[i].first_branch; from != NO_STEP;
	     from = p->nodes[from].next_branch)
		if (!p->nodes[from].choice.is_moved)
			return true;
	return false;
}

static bool move_ways_in(struct planner *p, int i)
{
	if (p->nodes[i].is_way_in || (is_fallen_into(p, i) && !move(p, i - 1)))
		return false;
	for (int from = p->nodes[i].first_branch; from != NO_STEP;
	     from = p->nodes[from].next_branch)
		if (!move(p, from))
			return false;
	return true;
}

static bool is_unwritten(const struct planner *p, uint64_t start, uint64_t end)
{
	return !memchr(written_at(p, start), true, end - start);
}

static bool may_be_parked_at(const struct planner *p, int i)
{
	return p->limits->single_instructions && !(p->steps[i].flags & STEP_UNPREEMPTED);
}

/* Moves the steps after i that start before `end`, so that a patch can lie over them. */
static bool clear_up_to(struct planner *p, int i, uint64_t end, bool may_use_padding)
{
	uint64_t cleared = addr_of(p, i) + p->steps[i].size;
	int last = i;

	for (; cleared < end; cleared += p->steps[last].size) {
		if (last + 1 == p->count || (p->steps[last + 1].flags & STEP_DEAD)) {
			const struct span *padding = vec_floor(&p->body->paddings, start, cleared);

			if (!may_use_padding || !padding || padding->end < end ||
			    !claims_are_free(p->claims, cleared, end))
				return false;
			break;
		}
		if (p->nodes[++last].is_way_in || may_be_parked_at(p, last))
			return false;
	}
	while (i++ < last) {
		if (!move(p, i))
			return false;
		if (p->nodes[i].choice.diversion != DIVERT_NONE) {
			choose(p, i, DIVERT_NONE);
			vec_push(&p->unresolved, i);
		}
	}
	return true;
}

static bool make_room(struct planner *p, int i, size_t size)
{
	uint64_t addr = addr_of(p, i);

	return !*written_at(p, addr) && clear_up_to(p, i, addr + size, true) &&
	       is_unwritten(p, addr, addr + size) &&
	       spend(p, COST_PATCH + (p->steps[i].flags & STEP_IN_LOOP ? COST_LOOP : 0));
}

/* Where a pad for the short jump at step i can start. */
static struct span pad_reach(const struct planner *p, int i)
{
	uint64_t from = addr_of(p, i) + SHORT_JUMP_SIZE;

	return (struct span){from - MIN_OF(from, SHORT_REACH), from + SHORT_REACH};
}

static bool pad_fits(const struct planner *p, int i, uint64_t pad)
{
	uint64_t addr = addr_of(p, i);

	return (pad >= addr + SHORT_JUMP_SIZE || pad + JUMP_SIZE <= addr) &&
	       is_unwritten(p, pad, pad + JUMP_SIZE);
}

/* Returns a place for a pad, or 0. Padding is used from its end, since the instruction before it
 * may need the first `spared` bytes for a jump of its own. */
static uint64_t find_padding(struct planner *p, int i, uint64_t spared)
{
	struct span reach = pad_reach(p, i);

	if (!p->knows_paddings)
		neighbours_paddings(p->code, p->body, MARGIN, &p->paddings);
	p->knows_paddings = true;
	vec_foreach (padding, &p->paddings) {
		uint64_t first = MAX_OF(padding->start + spared, reach.start);

		for (uint64_t end = MIN_OF(padding->end, reach.end - 1 + JUMP_SIZE);
		     end >= first + JUMP_SIZE; end--)
			if (pad_fits(p, i, end - JUMP_SIZE) &&
			    claims_are_free(p->claims, end - JUMP_SIZE, end))
				return end - JUMP_SIZE;
	}
	return 0;
}

static bool resolve(struct planner *p, size_t next);

static void choose_pad(struct planner *p, int i, uint64_t pad, uint32_t loan_size)
{
	vec_push(&p->undos, (struct undo){i, p->nodes[i].choice});
	replace(p, i,
	        (struct choice){true, DIVERT_SHORT, (int8_t)(pad - addr_of(p, i) - SHORT_JUMP_SIZE),
	                        (uint8_t)loan_size});
}

static bool resolve_with_pad(struct planner *p, int i, uint64_t pad, size_t next)
{
	choose_pad(p, i, pad, 0);
	return resolve(p, next);
}

static int loan_cost(const struct loan *loan)
{
	return (loan->has_call ? COST_CALL : 0) + (loan->in_loop ? COST_LOOP : 0);
}

static bool resolve_by_loan(struct planner *p, int i, size_t next)
{
	struct span reach = pad_reach(p, i);
	const struct loan *best = NULL;

	if (p->limits->single_instructions || !spend(p, COST_LOAN))
		return false;
	if (!p->knows_loans)
		neighbours_loans(p->code, p->body, MARGIN, &p->loans);
	p->knows_loans = true;
	vec_foreach (loan, &p->loans) {
		uint64_t pad = loan->addr + JUMP_SIZE, end = loan->addr + loan->size;

		if (pad >= reach.start && pad < reach.end &&
		    (!best || loan_cost(loan) < loan_cost(best)) &&
		    is_unwritten(p, loan->addr, end) && claims_are_free(p->claims, loan->addr, end))
			best = loan;
	}
	if (!best)
		return false;
	choose_pad(p, i, best->addr + JUMP_SIZE, best->size);
	return resolve(p, next);
}

/* With no padding in reach, ten bytes of the unit's own code are moved. A jump to their copy takes
 * the first five, which leaves the other five for the pad. */
static bool resolve_by_eviction(struct planner *p, int i, size_t next)
{
	struct span reach = pad_reach(p, i);
	struct checkpoint start = checkpoint(p);
	int first = i;

	while (first && addr_of(p, first - 1) + JUMP_SIZE >= reach.start)
		first--;
	for (int host = first; host < p->count && addr_of(p, host) + JUMP_SIZE < reach.end;
	     host++) {
		uint64_t pad = addr_of(p, host) + JUMP_SIZE;

		/* A parked thread can resume at any step, so a step whose followers the pad
		 * overwrites must be one that gets a patch. */
		if (p->limits->single_instructions && !p->nodes[host].is_way_in)
			continue;
		if ((host > i || pad + JUMP_SIZE <= addr_of(p, i)) &&
		    clear_up_to(p, host, pad + JUMP_SIZE, false) && move(p, host) &&
		    pad_fits(p, i, pad) && resolve_with_pad(p, i, pad, next))
			return true;
		go_back(p, start);
	}
	return false;
}

static bool resolve_by_short_jump(struct planner *p, int i, size_t next)
{
	if (!make_room(p, i, SHORT_JUMP_SIZE) || !spend(p, COST_SHORT))
		return false;
	uint64_t pad = find_padding(p, i, JUMP_SIZE - 1);

	if (pad)
		return resolve_with_pad(p, i, pad, next);
	if (!spend(p, COST_EVICTION))
		return false;
	struct checkpoint start = checkpoint(p);

	if (resolve_by_eviction(p, i, next))
		return true;
	go_back(p, start);
	pad = find_padding(p, i, 0);
	if (pad && spend(p, COST_CRAMPED) && resolve_with_pad(p, i, pad, next))
		return true;
	go_back(p, start);
	return resolve_by_loan(p, i, next);
}

/* Makes the rule hold for the unresolved steps from `next` on. On failure the caller goes back. */
static bool resolve(struct planner *p, size_t next)
{
	int i;

	do {
		if (next == p->unresolved.count)
			return true;
		i = p->unresolved.items[next++];
	} while (p->nodes[i].choice.diversion != DIVERT_NONE || !planner_needs_patch(p, i));
	if (p->tries++ > MOST_TRIES)
		return false;
	struct checkpoint start = checkpoint(p);

	if (make_room(p, i, JUMP_SIZE)) {
		choose(p, i, DIVERT_JUMP);
		if (resolve(p, next))
			return true;
	}
	go_back(p, start);
	if (move_ways_in(p, i) && resolve(p, next))
		return true;
	go_back(p, start);
	return resolve_by_short_jump(p, i, next);
}

void planner_fit(struct planner *p, int i)
{
	if (p->nodes[i].choice.is_moved)
		return;
	choose(p, i, DIVERT_NONE);
	p->undos.count = p->unresolved.count = 0;
	vec_push(&p->unresolved, i);
	p->tries = 0;
	for (int budget = FIRST_BUDGET; budget <= LAST_BUDGET && !p->limits->trap_only;
	     budget += MAX_OF(p->shortfall, budget / 4)) {
		p->budget = budget;
		p->shortfall = INT_MAX;
		struct checkpoint start = checkpoint(p);

		if (resolve(p, 0))
			return;
		go_back(p, start);
		if (p->shortfall == INT_MAX)
			break;
	}
	choose(p, i, DIVERT_TRAP);
}
