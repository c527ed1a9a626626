/* Follows control through a unit, to tell code from data and padding, and to find the ways in. */
#include "breakpoints/code/code_private.h"

#include "base/macros.h"

enum {
	MOST_LISTINGS = 32,
	LONGEST_HOT_LOOP = 256,
};

struct flow {
	struct code *code;
	struct body *body;
	reference_vec references; /* into the unit, but for those that are known to be false */
	uint64_t padding_end;     /* of the padding after the unit that nothing refers to */
	address_vec starts;       /* of instructions that decoding from end to end stepped over */
	address_vec pending; /* addresses that control comes to, and that are yet to be followed */
	bool meets_unknown;  /* control comes to bytes that the decoder does not know */

	/* The kinds of indirect transfer that the unit has: see enum indirect_kind. */
	bool has_indirect_jump, has_pointer, has_unclear, has_computed;

	/* A label is an address inside the unit that code takes as a value, so that arithmetic
	 * could start from it. */
	bool takes_label;
	bool takes_start;     /* the unit takes its own first address in that way */
	bool lends_label;     /* another unit takes one of its labels, and has such arithmetic */
	uint64_t first_label; /* the lowest of the labels, and of the indirect jumps */
};

/* Notes that control comes to addr. */
static void go_to(struct flow *flow, uint64_t addr)
{
	if (body_holds(flow->body, addr))
		vec_push(&flow->pending, addr);
	else if (addr >= body_end(flow->body))
		flow->padding_end = MIN_OF(flow->padding_end, addr);
}

/* The same, for control that comes in a way that cannot be redirected. */
static void enter(struct flow *flow, uint64_t addr)
{
	listing_mark(flow->body, addr, STEP_WAY_IN);
	go_to(flow, addr);
}

static void note_label(struct flow *flow, uint64_t addr)
{
	flow->takes_label = true;
	flow->first_label = MIN_OF(flow->first_label, addr);
}

static void pin(struct flow *flow, struct span span)
{
	struct body *body = flow->body;
	struct step *step = listing_step_over(body, MAX_OF(span.start, body->unit.addr));

	if (span.end > body_end(body))
		go_to(flow, MAX_OF(span.start, body_end(body)));
	for (; step && step <= vec_last(&body->steps) && step_addr(body, step) < span.end; step++)
		step->flags |= STEP_PINNED;
}

/* Two instructions share bytes, as when a branch skips a prefix. Neither can be touched. */
static void follow_broken(struct flow *flow, const struct step *step)
{
	uint64_t addr = step_addr(flow->body, step);
	struct instruction whole;

	if (!instruction_decode_in(flow->code->img, addr, &whole)) {
		flow->meets_unknown = true;
		return;
	}
	pin(flow, (struct span){addr, addr + whole.size});
	if (kind_goes_on(whole.kind))
		enter(flow, addr + whole.size);
	if (kind_is_branch(whole.kind) || whole.kind == INSTRUCTION_CALL)
		enter(flow, whole.target);
}

/* Whether the steps from this one on look like a run of code, up to one that ends it. */
static bool looks_like_code(const struct flow *flow, const struct step *step)
{
	const struct body *body = flow->body;
	bool has_content = false;

	for (; step <= vec_last(&body->steps) && !step_is_reached(step); step++) {
		if ((step->flags & STEP_DATA) || idioms_is_nonsense(flow->code, body, step))
			return false;
		if (!kind_goes_on(step->kind) || kind_is_call(step->kind) ||
		    (step->kind == INSTRUCTION_FIXED && !(step->flags & STEP_PADDING)))
			return true;
		has_content |= !(step->flags & STEP_PADDING);
	}
	return step <= vec_last(&body->steps) || !has_content || body->is_regular;
}

/* Whether control seems to come back after a call or a system call. One that never returns may be
 * followed by anything. */
static bool goes_on_after(struct flow *flow, struct step *step)
{
	step[1].flags |= STEP_WAY_IN;
	if (idioms_takes_own_address(flow->body, step)) {
		note_label(flow, step_addr(flow->body, step + 1));
		if (step->target != step_addr(flow->body, step + 1))
			step[1].flags |= STEP_DATA;
	}
	return looks_like_code(flow, step + 1);
}

/* A signal handler may step over the instruction that faulted. */
static void follow_halt(struct flow *flow, const struct step *step)
{
	if (step < vec_last(&flow->body->steps) && !(step[1].flags & STEP_PADDING) &&
	    flow->body->is_regular && looks_like_code(flow, step + 1))
		enter(flow, step_addr(flow->body, step + 1));
}

static void follow_run(struct flow *flow, struct step *step)
{
	struct body *body = flow->body;

	for (; !step_is_reached(step); step++) {
		step->flags |= STEP_REACHED;
		if (step->flags & STEP_BROKEN) {
			follow_broken(flow, step);
			return;
		}
		if (kind_is_branch(step->kind))
			go_to(flow, step->target);
		else if (step->kind == INSTRUCTION_CALL ||
		         (step->kind == INSTRUCTION_FIXED && step->target &&
		          !listing_decode(body, step).displacement_at))
			enter(flow, step->target);
		if (step->kind == INSTRUCTION_HALT)
			follow_halt(flow, step);
		if (!kind_goes_on(step->kind))
			return;
		if (step == vec_last(&body->steps)) {
			body->runs_off = true;
			return;
		}
		if ((kind_is_call(step->kind) || step->kind == INSTRUCTION_FIXED) &&
		    !goes_on_after(flow, step))
			return;
	}
}

static void follow(struct flow *flow)
{
	while (flow->pending.count) {
		uint64_t addr = flow->pending.items[--flow->pending.count];
		struct step *step = listing_step_at(flow->body, addr);

		if (step)
			follow_run(flow, step);
		else
			vec_push(&flow->starts, addr);
	}
}

/* Nothing says where a table ends, so an entry that leads into the middle of a known instruction is
 * not believed. */
static void enter_cases(struct flow *flow, const address_vec *targets)
{
	struct body *body = flow->body;

	vec_foreach (target, targets)
		if (listing_step_at(body, *target))
			enter(flow, *target);
	follow(flow);
	vec_foreach (target, targets) {
		const struct step *step = listing_step_over(body, *target);

		if (step && !step_is_reached(step) && !(step->flags & STEP_PADDING))
			enter(flow, *target);
	}
	follow(flow);
}

/* Returns whether it found one that had not been examined yet. */
static bool examine_indirect_transfers(struct flow *flow)
{
	address_vec targets = {0};
	bool found = false;

	vec_foreach (step, &flow->body->steps) {
		bool is_jump = step->kind == INSTRUCTION_JUMP_INDIRECT;

		if (!step_is_reached(step) || (step->flags & STEP_EXAMINED) ||
		    !(is_jump || (step->kind == INSTRUCTION_CALL_INDIRECT && flow->takes_label)))
			continue;
		targets.count = 0;
		enum indirect_kind kind = indirect_examine(flow->code, flow->body, step, &targets);

		step->flags |= STEP_EXAMINED | (kind == INDIRECT_TABLE ? STEP_TABLE : 0);
		flow->has_indirect_jump |= is_jump;
		flow->has_pointer |= kind == INDIRECT_POINTER && is_jump;
		flow->has_computed |= kind == INDIRECT_COMPUTED;
		flow->has_unclear |= kind == INDIRECT_UNCLEAR && is_jump;
		if (is_jump)
			flow->first_label = MIN_OF(flow->first_label, step_addr(flow->body, step));
		enter_cases(flow, &targets);
		found = true;
	}
	vec_free(&targets);
	return found;
}

static bool computes_targets(struct code *code, const struct body *body)
{
	address_vec targets = {0};
	bool computes = false;

	vec_foreach (step, &body->steps)
		if (step->kind == INSTRUCTION_JUMP_INDIRECT ||
		    step->kind == INSTRUCTION_CALL_INDIRECT) {
			enum indirect_kind kind = indirect_examine(code, body, step, &targets);

			computes |= kind == INDIRECT_COMPUTED ||
			            (kind != INDIRECT_POINTER &&
			             step->kind == INSTRUCTION_JUMP_INDIRECT);
		}
	vec_free(&targets);
	return computes;
}

static void note_operand(struct flow *flow, const struct reference *reference)
{
	const struct code_range *range = image_range_at(flow->code->img, reference->source);
	bool is_own = body_holds(flow->body, reference->source);
	const struct body *from = is_own  ? flow->body
	                          : range ? code_listed_range(flow->code, range)
	                                  : NULL;
	const struct step *user = from ? listing_step_over(from, reference->source) : NULL;
	struct step *step = listing_step_over(flow->body, reference->target);

	if (!step || !user || user->target != reference->target)
		return;
	if (indirect_reads_operand(from, user)) {
		step->flags |= STEP_DATA | STEP_PINNED;
	} else if (step_addr(flow->body, step) != reference->target) {
		step->flags |= STEP_PINNED;
	} else if (step->offset) {
		note_label(flow, reference->target);
		flow->lends_label |= !is_own && computes_targets(flow->code, from);
	}
}

static void apply_references(struct flow *flow)
{
	struct body *body = flow->body;

	vec_foreach (reference, &flow->references) {
		listing_mark(flow->body, reference->target, STEP_WAY_IN | STEP_REFERRED);
		if (reference->kind == REFERENCE_KNOWN)
			go_to(flow, reference->target);
		else if (reference->kind == REFERENCE_OPERAND)
			note_operand(flow, reference);
		else if (reference->kind == REFERENCE_IMMEDIATE &&
		         body_holds(body, reference->source) &&
		         listing_step_at(body, reference->target))
			note_label(flow, reference->target);
	}
	vec_foreach (step, &body->steps)
		flow->takes_start |=
		        step->kind == INSTRUCTION_PLAIN && step->target == body->unit.addr;
}

/* Follows the references that may or may not be to code, where it is likely that they are. */
static void follow_doubtful(struct flow *flow)
{
	struct body *body = flow->body;
	bool may_be_part = body->range && (body->range->owner || !body->range->symbol);

	vec_foreach (reference, &flow->references) {
		const struct step *step = listing_step_at(body, reference->target);
		bool is_likely = reference->kind == REFERENCE_TRANSFER ||
		                 reference->kind == REFERENCE_TABLE || flow->has_indirect_jump ||
		                 may_be_part;

		if (step && !step_is_reached(step) && body->is_regular && is_likely &&
		    looks_like_code(flow, step))
			go_to(flow, reference->target);
	}
	follow(flow);
}

/* The next step that nothing is known to lead to, and that is neither padding nor data. */
static struct step *next_unexplained(const struct body *body, struct step *step)
{
	bool in_data = false;

	for (; step <= vec_last(&body->steps); step++) {
		in_data = !step_is_reached(step) && (in_data || (step->flags & STEP_DATA));
		if (!step_is_reached(step) && !in_data && !(step->flags & STEP_PADDING))
			return step;
	}
	return NULL;
}

static bool refers_to_unreached(const struct flow *flow)
{
	vec_foreach (reference, &flow->references) {
		const struct step *step = listing_step_at(flow->body, reference->target);

		if (step && !step_is_reached(step))
			return true;
	}
	return false;
}

/* Where an opaque unit starts to be so. Computed targets lie after a label, or in the run of code
 * that leads down to it. The code before that is safe, unless it has a block that nothing but a
 * computed jump would explain. */
static uint64_t first_computed_target(const struct flow *flow, const struct step *unexplained)
{
	const struct body *body = flow->body;
	const struct step *step = listing_step_over(body, flow->first_label);

	if (!step || !flow->takes_label || flow->takes_start || flow->lends_label ||
	    !body->is_regular || (unexplained && unexplained < step))
		return 0;
	while (step > body->steps.items && kind_goes_on(step[-1].kind))
		step--;
	return step_addr(body, step);
}

static void follow_everything(struct flow *flow)
{
	struct body *body = flow->body;

	enter(flow, body->unit.addr);
	follow(flow);
	while (examine_indirect_transfers(flow))
		continue;
	do {
		if (refers_to_unreached(flow))
			follow_doubtful(flow);
	} while (examine_indirect_transfers(flow));
	struct step *unexplained = next_unexplained(body, body->steps.items);

	body->is_opaque |= flow->lends_label ||
	                   (flow->has_computed && (flow->takes_label || flow->takes_start)) ||
	                   (flow->has_unclear && flow->takes_label) ||
	                   (unexplained && (flow->has_computed || flow->has_unclear ||
	                                    (flow->has_pointer && flow->takes_label)));
	body->opaque_from = first_computed_target(flow, unexplained);
	/* Go's runtime resumes a function that has recovered at code that nothing else leads to. */
	if (!body->is_regular || !(body->is_opaque || image_is_go(flow->code->img)))
		return;
	for (; unexplained && looks_like_code(flow, unexplained);
	     unexplained = next_unexplained(body, unexplained)) {
		enter(flow, step_addr(body, unexplained));
		follow(flow);
	}
	while (examine_indirect_transfers(flow))
		continue;
}

/* What was not reached may still run, so all that it leads to is a way in. */
static void allow_for_unreached(struct flow *flow)
{
	struct body *body = flow->body;
	bool may_run = false;

	vec_foreach (step, &body->steps) {
		if (may_run || (body_is_opaque_at(body, step) && step_is_reached(step)))
			step->flags |= STEP_WAY_IN;
		if (step_is_reached(step)) {
			may_run = false;
			continue;
		}
		if (!(step->flags & STEP_PADDING))
			step->flags |= STEP_WAY_IN;
		if (kind_is_branch(step->kind) || step->kind == INSTRUCTION_CALL) {
			listing_mark(flow->body, step->target, STEP_WAY_IN);
			if (step->target >= body_end(body))
				go_to(flow, step->target);
		}
		may_run = (step->flags & STEP_WAY_IN) && !(step->flags & STEP_BROKEN) &&
		          kind_goes_on(step->kind);
	}
	body->runs_off |= may_run;
}

static void gather_references(struct flow *flow)
{
	struct body *body = flow->body;
	size_t kept = 0;

	flow->padding_end = padding_trailing_end(flow->code, body);
	references_into(flow->code, body, (struct span){body->unit.addr, flow->padding_end},
	                &flow->references);
	vec_foreach (reference, &flow->references) {
		enum reference_truth truth = reference_check(flow->code, reference);

		if (truth == REFERENCE_FALSE)
			continue;
		if (truth == REFERENCE_TRUE && reference->kind == REFERENCE_TRANSFER)
			reference->kind = REFERENCE_KNOWN;
		if (reference->target >= body_end(body))
			go_to(flow, reference->target);
		else
			flow->references.items[kept++] = *reference;
	}
	flow->references.count = kept;
}

static void apply_pins(struct flow *flow)
{
	struct body *body = flow->body;

	vec_foreach (span, &flow->code->pinned)
		if (span->end > body->unit.addr && span->start < flow->padding_end)
			pin(flow, *span);
	/* The instruction that arms a restartable sequence stays too. A thread that was preempted
	 * between a copy of it and the sequence would run the sequence unguarded. */
	vec_foreach (start, &flow->code->rseq_starts) {
		struct step *arming = listing_step_over(body, *start - 1);

		if (arming)
			arming->flags |= STEP_PINNED;
	}
}

static void mark_branch_targets(struct body *body)
{
	vec_foreach (step, &body->steps) {
		struct step *to = kind_is_branch(step->kind) && step_is_reached(step)
		                          ? listing_step_at(body, step->target)
		                          : NULL;

		if (!to)
			continue;
		to->flags |= STEP_TARGET;
		if (step->kind != INSTRUCTION_JUMP && step->offset - to->offset < LONGEST_HOT_LOOP)
			while (to <= step)
				to++->flags |= STEP_IN_LOOP;
	}
	/* A way out of a loop may lie inside its span, and is passed only once. */
	for (size_t i = body->steps.count - 1; i--;) {
		struct step *step = &body->steps.items[i];

		if (step->kind == INSTRUCTION_RETURN ||
		    (step->kind == INSTRUCTION_PLAIN && !(step[1].flags & STEP_IN_LOOP)))
			step->flags &= (uint16_t)~STEP_IN_LOOP;
	}
}

void flow_analyse(struct code *code, struct body *body)
{
	struct flow flow = {.code = code, .body = body, .first_label = UINT64_MAX};

	gather_references(&flow);
	for (int round = 1;; round++) {
		size_t known = flow.starts.count;

		apply_references(&flow);
		follow_everything(&flow);
		if (flow.starts.count == known)
			break;
		if (round == MOST_LISTINGS) {
			body->unit.problem = "its code and data cannot be told apart";
			break;
		}
		vec_sort(&flow.starts, address_compare);
		listing_make(body, &flow.starts);
		body->is_regular = body->is_opaque = body->runs_off = flow.meets_unknown = false;
	}
	if (unknown_may_be_data(code, body))
		body->unit.problem = "its bytes look like data, or are unknown to the decoder";
	else if (flow.meets_unknown)
		body->unit.problem = "it has an instruction that the decoder does not know";
	vec_foreach (step, &body->steps)
		body->unit.has_newer |= (step->flags & STEP_NEWER) && step_is_reached(step);
	unknown_allow_for(code, body);
	allow_for_unreached(&flow);
	apply_pins(&flow);
	idioms_mark(code, body);
	if (!body->unit.problem)
		padding_find_dead(code, body, flow.padding_end);
	mark_branch_targets(body);
	if (image_is_go(code->img))
		go_mark(code, body);
	vec_free(&flow.references);
	vec_free(&flow.starts);
	vec_free(&flow.pending);
}
