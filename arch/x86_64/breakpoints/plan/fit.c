/* The planner decides two things about each instruction: whether it is moved, and whether a patch
 * starts at it. One rule makes a plan safe: a moved instruction has a patch of its own, or else
 * nothing that stays behind leads to it. A site is fitted by moving it and then searching for the
 * cheapest way to make that rule hold again. Windows are read off at the end. */
#include "breakpoints/plan/plan.h"

#include <limits.h>
#include <string.h>

#include "arch/x86_64/breakpoints/plan/neighbours.h"
#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/plan/claims.h"
#include "symbols/image.h"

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

	/* Around the unit, in which it may write or borrow. */
	MARGIN = SHORT_REACH + 2 * JUMP_SIZE + LONGEST_INSTRUCTION,
	NO_STEP = -1,
};

/* What is decided about a step. */
struct choice {
	bool is_moved;
	uint8_t diversion;
	int8_t pad;        /* from the end of a short jump */
	uint8_t loan_size; /* of the window in another unit that holds the pad, or 0 */
};

struct node {
	struct choice choice;
	bool is_hard;
	int first_branch, next_branch; /* the list of the unit's branches to a step */
};

struct change {
	int step;
	struct choice before;
};

struct planner {
	struct code *code;
	const struct body *body;
	const struct step *steps;
	int count;
	const struct plan_limits *limits;
	struct claims *claims;

	struct node *nodes;
	uint8_t *written; /* for each byte of the unit and its margins: whether a patch has it */
	span_vec paddings;
	loan_vec loans;
	bool knows_paddings, knows_loans;

	VEC(struct change) changes;
	VEC(int) unsettled; /* moved steps that may break the rule */
	int budget, shortfall, tries;
};

/* A point to which the search can go back. */
struct checkpoint {
	size_t changes, unsettled;
	int budget;
};

static uint64_t addr_of(const struct planner *p, int i)
{
	return step_addr(p->body, &p->steps[i]);
}

static int index_of(const struct planner *p, const struct step *step)
{
	return step ? (int)(step - p->steps) : NO_STEP;
}

static uint8_t *written_at(const struct planner *p, uint64_t addr)
{
	return &p->written[addr - p->body->unit.addr + MARGIN];
}

size_t diversion_size(enum diversion diversion)
{
	static const size_t sizes[] = {[DIVERT_JUMP] = JUMP_SIZE,
	                               [DIVERT_SHORT] = SHORT_JUMP_SIZE,
	                               [DIVERT_TRAP] = 1,
	                               [DIVERT_NONE] = 0};

	return sizes[diversion];
}

static uint64_t pad_of(const struct planner *p, int i)
{
	return addr_of(p, i) + SHORT_JUMP_SIZE + (uint64_t)p->nodes[i].choice.pad;
}

static void paint(struct planner *p, int i, bool is_written)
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
	paint(p, i, false);
	p->nodes[i].choice = choice;
	paint(p, i, true);
}

static void choose(struct planner *p, int i, enum diversion diversion)
{
	vec_push(&p->changes, (struct change){i, p->nodes[i].choice});
	replace(p, i, (struct choice){.is_moved = true, .diversion = diversion});
}

static struct checkpoint checkpoint(const struct planner *p)
{
	return (struct checkpoint){p->changes.count, p->unsettled.count, p->budget};
}

static void go_back(struct planner *p, struct checkpoint to)
{
	while (p->changes.count > to.changes) {
		struct change change = p->changes.items[--p->changes.count];

		replace(p, change.step, change.before);
	}
	p->unsettled.count = to.unsettled;
	p->budget = to.budget;
}

static bool spend(struct planner *p, int cost)
{
	p->budget -= cost;
	if (p->budget < 0)
		p->shortfall = MIN_OF(p->shortfall, -p->budget);
	return p->budget >= 0;
}

const char *plan_why_fixed(const struct body *body, const struct step *step)
{
	if (!step || (step->flags & (STEP_BROKEN | STEP_DEAD)) || !(step->flags & STEP_REACHED))
		return "the address is not that of an instruction known to run";
	if (step->kind == INSTRUCTION_FIXED && !(step->flags & STEP_PADDING))
		return "a system call, or another instruction that cannot be moved, is in the way";
	if (step->flags & STEP_PINNED)
		return "the kernel, the loader or other code depends on the bytes there";
	if (idioms_calls_through_stack(body, step))
		return "a call through the stack cannot be moved";
	return NULL;
}

/* Why a step must stay where it is, or NULL. */
static const char *why_unmovable(const struct planner *p, const struct step *step)
{
	const char *reason = plan_why_fixed(p->body, step);

	if (!reason &&
	    !claims_are_free(p->claims, step_addr(p->body, step), step_addr(p->body, step) + 1))
		return "the instruction has made room for a probe on the function next to it";
	return reason;
}

static bool move(struct planner *p, int i)
{
	const struct step *step = &p->steps[i];

	if (p->nodes[i].choice.is_moved)
		return true;
	/* The program's own int3 can be a trap of ours too, but is in no other window. */
	if (why_unmovable(p, step) || step->kind == INSTRUCTION_FIXED || (step->flags & STEP_STAYS))
		return false;
	choose(p, i, DIVERT_NONE);
	vec_push(&p->unsettled, i);
	if (kind_is_call(step->kind) || step->kind == INSTRUCTION_HALT)
		return spend(p, COST_CALL);
	return spend(p, kind_is_branch(step->kind) ? COST_BRANCH : COST_MOVE);
}

static bool is_fallen_into(const struct planner *p, int i)
{
	return i && (p->steps[i - 1].flags & STEP_REACHED) && kind_goes_on(p->steps[i - 1].kind);
}

static bool has_way_in(const struct planner *p, int i)
{
	if (p->nodes[i].is_hard || (is_fallen_into(p, i) && !p->nodes[i - 1].choice.is_moved))
		return true;
	for (int from = p->nodes[i].first_branch; from != NO_STEP;
	     from = p->nodes[from].next_branch)
		if (!p->nodes[from].choice.is_moved)
			return true;
	return false;
}

static bool move_ways_in(struct planner *p, int i)
{
	if (p->nodes[i].is_hard || (is_fallen_into(p, i) && !move(p, i - 1)))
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
		if (p->nodes[++last].is_hard || may_be_parked_at(p, last))
			return false;
	}
	while (i++ < last) {
		if (!move(p, i))
			return false;
		if (p->nodes[i].choice.diversion != DIVERT_NONE) {
			choose(p, i, DIVERT_NONE);
			vec_push(&p->unsettled, i);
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

/* Padding is used from its end, since the instruction before it may need the start. */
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

static bool settle(struct planner *p, size_t next);

static void choose_pad(struct planner *p, int i, uint64_t pad, uint32_t loan_size)
{
	vec_push(&p->changes, (struct change){i, p->nodes[i].choice});
	replace(p, i,
	        (struct choice){true, DIVERT_SHORT, (int8_t)(pad - addr_of(p, i) - SHORT_JUMP_SIZE),
	                        (uint8_t)loan_size});
}

static bool settle_with_pad(struct planner *p, int i, uint64_t pad, size_t next)
{
	choose_pad(p, i, pad, 0);
	return settle(p, next);
}

static int loan_cost(const struct loan *loan)
{
	return (loan->has_call ? COST_CALL : 0) + (loan->in_loop ? COST_LOOP : 0);
}

static bool settle_by_loan(struct planner *p, int i, size_t next)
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
	return settle(p, next);
}

/* With no padding in reach, ten bytes of the unit's own code are moved: a jump takes the first
 * five, and the pad the others. */
static bool settle_by_eviction(struct planner *p, int i, size_t next)
{
	struct span reach = pad_reach(p, i);
	struct checkpoint start = checkpoint(p);
	int first = i;

	while (first && addr_of(p, first - 1) + JUMP_SIZE >= reach.start)
		first--;
	for (int host = first; host < p->count && addr_of(p, host) + JUMP_SIZE < reach.end;
	     host++) {
		uint64_t pad = addr_of(p, host) + JUMP_SIZE;

		/* A parked thread can come to any step, so one that is spoilt needs a patch. */
		if (p->limits->single_instructions && !p->nodes[host].is_hard)
			continue;
		if ((host > i || pad + JUMP_SIZE <= addr_of(p, i)) &&
		    clear_up_to(p, host, pad + JUMP_SIZE, false) && move(p, host) &&
		    pad_fits(p, i, pad) && settle_with_pad(p, i, pad, next))
			return true;
		go_back(p, start);
	}
	return false;
}

static bool settle_by_short_jump(struct planner *p, int i, size_t next)
{
	if (!make_room(p, i, SHORT_JUMP_SIZE) || !spend(p, COST_SHORT))
		return false;
	uint64_t pad = find_padding(p, i, JUMP_SIZE - 1);

	if (pad)
		return settle_with_pad(p, i, pad, next);
	if (!spend(p, COST_EVICTION))
		return false;
	struct checkpoint start = checkpoint(p);

	if (settle_by_eviction(p, i, next))
		return true;
	go_back(p, start);
	pad = find_padding(p, i, 0);
	if (pad && spend(p, COST_CRAMPED) && settle_with_pad(p, i, pad, next))
		return true;
	go_back(p, start);
	return settle_by_loan(p, i, next);
}

/* Makes the rule hold for the unsettled steps from `next` on. On failure the caller goes back. */
static bool settle(struct planner *p, size_t next)
{
	int i;

	do {
		if (next == p->unsettled.count)
			return true;
		i = p->unsettled.items[next++];
	} while (p->nodes[i].choice.diversion != DIVERT_NONE || !has_way_in(p, i));
	if (p->tries++ > MOST_TRIES)
		return false;
	struct checkpoint start = checkpoint(p);

	if (make_room(p, i, JUMP_SIZE)) {
		choose(p, i, DIVERT_JUMP);
		if (settle(p, next))
			return true;
	}
	go_back(p, start);
	if (move_ways_in(p, i) && settle(p, next))
		return true;
	go_back(p, start);
	return settle_by_short_jump(p, i, next);
}

/* Gives step i a window: by jumps if any search within a rising budget succeeds. */
static void fit(struct planner *p, int i)
{
	if (p->nodes[i].choice.is_moved)
		return;
	choose(p, i, DIVERT_NONE);
	p->changes.count = p->unsettled.count = 0;
	vec_push(&p->unsettled, i);
	p->tries = 0;
	for (int budget = FIRST_BUDGET; budget <= LAST_BUDGET && !p->limits->trap_only;
	     budget += MAX_OF(p->shortfall, budget / 4)) {
		p->budget = budget;
		p->shortfall = INT_MAX;
		struct checkpoint start = checkpoint(p);

		if (settle(p, 0))
			return;
		go_back(p, start);
		if (p->shortfall == INT_MAX)
			break;
	}
	choose(p, i, DIVERT_TRAP);
}

static const char *fit_site(struct planner *p, const struct plan_site *site)
{
	const struct step *step = listing_step_at(p->body, site->addr);
	const char *reason = why_unmovable(p, step);

	if (reason)
		return reason;
	if (step->flags & STEP_NEWER)
		return "an instruction that the decoder does not know is in the way";
	int i = index_of(p, step), first = site->is_entry ? p->nodes[i].first_branch : NO_STEP;

	for (int from = first; from != NO_STEP; from = p->nodes[from].next_branch)
		if (why_unmovable(p, &p->steps[from]))
			return "it loops back to its first instruction by a branch that cannot be "
			       "moved";
	fit(p, i);
	for (int from = first; from != NO_STEP; from = p->nodes[from].next_branch)
		fit(p, from);
	return NULL;
}

static void link_steps(struct planner *p)
{
	for (int i = 0; i < p->count; i++)
		p->nodes[i] = (struct node){
		        .choice.diversion = DIVERT_NONE,
		        .is_hard = (p->steps[i].flags & STEP_HARD) ||
		                   p->steps[i].kind == INSTRUCTION_FIXED,
		        .first_branch = NO_STEP,
		};
	for (int i = 0; i < p->count; i++) {
		const struct step *step = &p->steps[i];

		if (!kind_is_branch(step->kind) || !(step->flags & STEP_REACHED))
			continue;
		int to = index_of(p, listing_step_at(p->body, step->target));

		if (to == NO_STEP)
			continue;
		p->nodes[i].next_branch = p->nodes[to].first_branch;
		p->nodes[to].first_branch = i;
	}
}

/* The processor may lack such an instruction too, and the program's SIGILL handler then reads it.
 * So it may be moved, but no patch may lie over it. */
static void spare_newer_instructions(struct planner *p)
{
	for (int i = 0; i < p->count; i++)
		if ((p->steps[i].flags & STEP_NEWER) && (p->steps[i].flags & STEP_REACHED))
			memset(written_at(p, addr_of(p, i)), true, p->steps[i].size);
}

static const char *why_trap(const struct planner *p, int i)
{
	if (p->limits->trap_only)
		return NULL;
	if (p->body->is_opaque)
		return "it jumps to computed addresses, so no two instructions can share a jump";
	if (p->steps[i - (i > 0)].flags & STEP_NEWER ||
	    (i + 1 < p->count && p->steps[i + 1].flags & STEP_NEWER))
		return "an instruction that the decoder does not know leaves no room for a jump";
	if (p->limits->single_instructions)
		return "a thread may be parked at any instruction, so no two can share a jump";
	if (p->body->unit.size < JUMP_SIZE)
		return "it is shorter than a jump, with too little padding around it";
	if (i && kind_is_call(p->steps[i - 1].kind))
		return "a call returns too close to its end for a jump to fit";
	if ((i && (p->steps[i - 1].flags & (STEP_PINNED | STEP_STAYS))) ||
	    (i && p->steps[i - 1].kind == INSTRUCTION_FIXED))
		return "instructions that cannot be moved leave no room for a jump";
	return "other code jumps too close to the probe for a jump to fit";
}

static void claim(struct planner *p, const struct window *window)
{
	uint64_t unit = p->body->unit.addr,
	         size = MAX_OF(window->size, diversion_size(window->diversion));

	claims_take(p->claims, unit, window->addr, window->addr + size);
	if (window->diversion == DIVERT_SHORT)
		claims_take(p->claims, unit, window->pad, window->pad + JUMP_SIZE);
}

static void collect_windows(struct planner *p, struct plan *plan)
{
	for (int i = 0; i < p->count; i++) {
		if (!p->nodes[i].choice.is_moved)
			continue;
		/* A later site may have moved all that led to a patch. */
		struct window window = {addr_of(p, i), p->steps[i].size,
		                        has_way_in(p, i) || p->limits->trap_only
		                                ? p->nodes[i].choice.diversion
		                                : DIVERT_NONE,
		                        0, false};

		if (window.diversion == DIVERT_NONE && i && p->nodes[i - 1].choice.is_moved) {
			vec_last(&plan->windows)->size += window.size;
			continue;
		}
		window.only_by_patch =
		        i && (p->steps[i].flags & STEP_STAYS) && window.diversion != DIVERT_TRAP;
		if (window.diversion == DIVERT_SHORT)
			window.pad = pad_of(p, i);
		if (window.diversion == DIVERT_SHORT && p->nodes[i].choice.loan_size)
			vec_push(&plan->windows, (struct window){window.pad - JUMP_SIZE,
			                                         p->nodes[i].choice.loan_size,
			                                         DIVERT_JUMP, 0, false});
		if (window.diversion == DIVERT_TRAP && !plan->verdict.reason)
			plan->verdict.reason = why_trap(p, i);
		if (window.diversion != DIVERT_NONE)
			plan->verdict.engine |=
			        window.diversion == DIVERT_TRAP ? PROBE_TRAP : PROBE_JUMP;
		vec_push(&plan->windows, window);
	}
	vec_sort(&plan->windows, address_compare);
	vec_foreach (window, &plan->windows)
		claim(p, window);
}

/* Go parks a preempted goroutine at any instruction, where we cannot move it. */
bool plan_has_parked_threads(const struct image *img)
{
	return image_is_go(img);
}

void plan_unit(struct code *code, const struct unit *unit, struct plan_site *sites, size_t count,
               const struct plan_limits *limits, struct claims *claims, struct plan *plan)
{
	const struct body *body = body_of(unit);
	struct planner p = {.code = code,
	                    .body = body,
	                    .steps = body->steps.items,
	                    .count = (int)body->steps.count,
	                    .limits = limits,
	                    .claims = claims};

	claims_release(claims, unit->addr);
	for (size_t i = 0; i < count; i++)
		plan->verdict.reason = sites[i].left = unit->problem;
	if (!count || unit->problem)
		return;
	p.nodes = mem_array(body->steps.count, sizeof(*p.nodes));
	p.written = mem_zalloc(unit->size + (size_t)2 * MARGIN);
	link_steps(&p);
	spare_newer_instructions(&p);
	for (size_t i = 0; i < count; i++) {
		int step = index_of(&p, listing_step_at(body, sites[i].addr));

		if (sites[i].is_entry && step != NO_STEP)
			p.nodes[step].is_hard = true;
	}
	for (size_t i = 0; i < count; i++) {
		sites[i].left = fit_site(&p, &sites[i]);
		if (!plan->verdict.reason)
			plan->verdict.reason = sites[i].left;
	}
	collect_windows(&p, plan);
	if (!plan->verdict.reason)
		plan->verdict.reason = unit->caveat;
	vec_free(&p.paddings);
	vec_free(&p.loans);
	vec_free(&p.changes);
	vec_free(&p.unsettled);
	free(p.nodes);
	free(p.written);
}
