/* Sets the planner up for a unit, has each site fitted, and reads the windows off its choices. */
#include "arch/x86_64/breakpoints/plan/planner.h"

#include "base/macros.h"
#include "base/mem.h"

size_t diversion_size(enum diversion diversion)
{
	static const size_t sizes[] = {[DIVERT_JUMP] = JUMP_SIZE,
	                               [DIVERT_SHORT] = SHORT_JUMP_SIZE,
	                               [DIVERT_TRAP] = 1,
	                               [DIVERT_NONE] = 0};

	return sizes[diversion];
}

static int index_of(const struct planner *p, const struct step *step)
{
	return step ? (int)(step - p->steps) : NO_STEP;
}

const char *plan_why_fixed(const struct body *body, const struct step *step)
{
	if (!step || (step->flags & (STEP_BROKEN | STEP_DEAD)) || !step_is_reached(step))
		return "the address is not that of an instruction known to run";
	if (step->kind == INSTRUCTION_FIXED && !(step->flags & STEP_PADDING))
		return "a system call, or another instruction that cannot be moved, is in the way";
	if (step->flags & STEP_PINNED)
		return "the kernel, the loader or other code depends on the bytes there";
	if (idioms_calls_through_stack(body, step))
		return "a call through the stack cannot be moved";
	return NULL;
}

const char *planner_why_unmovable(const struct planner *p, const struct step *step)
{
	const char *reason = plan_why_fixed(p->body, step);

	if (!reason &&
	    !claims_are_free(p->claims, step_addr(p->body, step), step_addr(p->body, step) + 1))
		return "the instruction has made room for a probe on the function next to it";
	return reason;
}

static const char *fit_site(struct planner *p, const struct plan_site *site)
{
	const struct step *step = listing_step_at(p->body, site->addr);
	const char *reason = planner_why_unmovable(p, step);

	if (reason)
		return reason;
	if (step->flags & STEP_NEWER)
		return "an instruction that the decoder does not know is in the way";
	int i = index_of(p, step), first = site->is_entry ? p->nodes[i].first_branch : NO_STEP;

	for (int from = first; from != NO_STEP; from = p->nodes[from].next_branch)
		if (planner_why_unmovable(p, &p->steps[from]))
			return "it loops back to its first instruction by a branch that cannot be "
			       "moved";
	planner_fit(p, i);
	for (int from = first; from != NO_STEP; from = p->nodes[from].next_branch)
		planner_fit(p, from);
	return NULL;
}

static void link_steps(struct planner *p)
{
	for (int i = 0; i < p->count; i++)
		p->nodes[i] = (struct node){
		        .choice.diversion = DIVERT_NONE,
		        .is_way_in = (p->steps[i].flags & STEP_WAY_IN) ||
		                     p->steps[i].kind == INSTRUCTION_FIXED,
		        .first_branch = NO_STEP,
		};
	for (int i = 0; i < p->count; i++) {
		const struct step *step = &p->steps[i];

		if (!kind_is_branch(step->kind) || !step_is_reached(step))
			continue;
		int to = index_of(p, listing_step_at(p->body, step->target));

		if (to == NO_STEP)
			continue;
		p->nodes[i].next_branch = p->nodes[to].first_branch;
		p->nodes[to].first_branch = i;
	}
}

/* The processor may not know a new instruction either, and the program's SIGILL handler then reads
 * it. So it may be moved, but no patch may lie over it. */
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
		                        planner_needs_patch(p, i) || p->limits->trap_only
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
			p.nodes[step].is_way_in = true;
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
	vec_free(&p.undos);
	vec_free(&p.unresolved);
	free(p.nodes);
	free(p.written);
}
