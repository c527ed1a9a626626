/* The state of the planner while it works on one unit.
 *
 * It decides two things about each instruction: whether it is moved, and whether a patch starts at
 * it. One rule makes a plan safe: a moved instruction has a patch of its own, or else nothing that
 * stays behind leads to it. Steps are named by their indexes. */
#pragma once
#include <string.h>

#include "arch/x86_64/breakpoints/plan/neighbours.h"
#include "breakpoints/plan/plan.h"

enum {
	/* How far around the unit the planner may write or borrow. */
	MARGIN = SHORT_REACH + 2 * JUMP_SIZE + LONGEST_INSTRUCTION,
	NO_STEP = -1,
};

/* What is decided about a step. */
struct choice {
	bool is_moved;
	uint8_t diversion;
	int8_t pad;        /* where a short jump leads, counted from its end */
	uint8_t loan_size; /* of the window in another unit that holds the pad, or 0 */
};

struct node {
	struct choice choice;
	bool is_way_in;
	int first_branch, next_branch; /* the list of the unit's branches to a step */
};

/* A choice that was replaced, for going back. */
struct undo {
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

	VEC(struct undo) undos;
	VEC(int) unresolved; /* moved steps that may break the rule */
	int budget, tries;
	int shortfall; /* the least extra budget with which the search could have gone further */
};

static inline uint64_t addr_of(const struct planner *p, int i)
{
	return step_addr(p->body, &p->steps[i]);
}

static inline uint8_t *written_at(const struct planner *p, uint64_t addr)
{
	return &p->written[addr - p->body->unit.addr + MARGIN];
}

static inline uint64_t pad_of(const struct planner *p, int i)
{
	return addr_of(p, i) + SHORT_JUMP_SIZE + (uint64_t)p->nodes[i].choice.pad;
}

/* Gives step i a window: by jumps if a search within a rising budget succeeds, else by a trap. */
void planner_fit(struct planner *p, int i);

/* Whether something that is not moved leads to step i. */
bool planner_needs_patch(const struct planner *p, int i);

/* Why a step must stay where it is, or NULL. */
const char *planner_why_unmovable(const struct planner *p, const struct step *step);
