/* Follows control through a unit, to tell code from data and padding, and to find the ways in. */
#include "breakpoints/code/code_private.h"

#include "base/macros.h"

enum {
	MOST_LISTINGS = 32,
	CODE_ALIGNMENT = 16,
	LONGEST_HOT_LOOP = 256,
};

struct flow {
	struct code *code;
	struct body *body;
	reference_vec references; /* into the unit and its trailing padding; none is false */
	uint64_t padding_end;     /* of what follows the unit and nothing refers to */
	address_vec starts;       /* of instructions that decoding from end to end stepped over */
	address_vec pending;
	uint64_t opaque_from; /* where an opaque unit starts to be so */
	bool runs_off;        /* control goes on past the unit's end */
	bool meets_unknown;   /* control comes to bytes that the decoder does not know */
	bool has_indirect_jump, has_pointer, has_unclear, has_computed;
	bool takes_label, takes_start; /* as values, which arithmetic could start from */
	bool lends_label;              /* another unit does so, and has such arithmetic */
	uint64_t first_label; /* the lowest of those addresses, and of the jumps that use them */
};

static bool is_idle(const struct step *step)
{
	return !(step->flags & STEP_REACHED);
}

static void go_to(struct flow *flow, uint64_t addr)
{
	if (body_holds(flow->body, addr))
		vec_push(&flow->pending, addr);
	else if (addr >= body_end(flow->body))
		flow->padding_end = MIN_OF(flow->padding_end, addr);
}

static void mark(struct flow *flow, uint64_t addr, uint16_t flags)
{
	struct step *step = listing_step_at(flow->body, addr);

	if (step)
		step->flags |= flags;
}

static void enter(struct flow *flow, uint64_t addr)
{
	mark(flow, addr, STEP_HARD);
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

/* Two instructions share bytes, as when a branch skips a lock prefix. Neither can be touched. */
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

	for (; step <= vec_last(&body->steps) && is_idle(step); step++) {
		if ((step->flags & STEP_DATA) || idioms_is_nonsense(flow->code, body, step))
			return false;
		if (!kind_goes_on(step->kind) || kind_is_call(step->kind) ||
		    (step->kind == INSTRUCTION_FIXED && !(step->flags & STEP_PADDING)))
			return true;
		has_content |= !(step->flags & STEP_PADDING);
	}
	return step <= vec_last(&body->steps) || !has_content || body->is_regular;
}

/* What follows a call, or a system call, that never returns may be anything. */
static bool goes_on_after(struct flow *flow, struct step *step)
{
	step[1].flags |= STEP_HARD;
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

	for (; is_idle(step); step++) {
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
			flow->runs_off = true;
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

/* Nothing says where a table ends, so an entry that contradicts known code is not believed. */
static void enter_cases(struct flow *flow, const address_vec *targets)
{
	struct body *body = flow->body;

	vec_foreach (target, targets)
		if (listing_step_at(body, *target))
			enter(flow, *target);
	follow(flow);
	vec_foreach (target, targets) {
		const struct step *step = listing_step_over(body, *target);

		if (step && is_idle(step) && !(step->flags & STEP_PADDING))
			enter(flow, *target);
	}
	follow(flow);
}

/* Returns whether there was a new one. */
static bool examine_indirect_transfers(struct flow *flow)
{
	address_vec targets = {0};
	bool found = false;

	vec_foreach (step, &flow->body->steps) {
		bool is_jump = step->kind == INSTRUCTION_JUMP_INDIRECT;

		if (is_idle(step) || (step->flags & STEP_EXAMINED) ||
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
		mark(flow, reference->target, STEP_HARD | STEP_REFERRED);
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

		if (step && is_idle(step) && body->is_regular && is_likely &&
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
		in_data = is_idle(step) && (in_data || (step->flags & STEP_DATA));
		if (is_idle(step) && !in_data && !(step->flags & STEP_PADDING))
			return step;
	}
	return NULL;
}

static bool has_idle_reference(const struct flow *flow)
{
	vec_foreach (reference, &flow->references) {
		const struct step *step = listing_step_at(flow->body, reference->target);

		if (step && is_idle(step))
			return true;
	}
	return false;
}

/* Computed targets lie after a label, or in the run that leads down to it. The blocks above that
 * are clear of them, if there is no block among those that only such a jump would explain. */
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
		if (has_idle_reference(flow))
			follow_doubtful(flow);
	} while (examine_indirect_transfers(flow));
	struct step *unexplained = next_unexplained(body, body->steps.items);

	body->is_opaque |= flow->lends_label ||
	                   (flow->has_computed && (flow->takes_label || flow->takes_start)) ||
	                   (flow->has_unclear && flow->takes_label) ||
	                   (unexplained && (flow->has_computed || flow->has_unclear ||
	                                    (flow->has_pointer && flow->takes_label)));
	flow->opaque_from = first_computed_target(flow, unexplained);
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

static bool is_opaque_at(const struct flow *flow, const struct step *step)
{
	return flow->body->is_opaque && step_addr(flow->body, step) >= flow->opaque_from;
}

/* What was not reached may still run, so all that it leads to is a way in. */
static void allow_for_unreached(struct flow *flow)
{
	struct body *body = flow->body;
	bool may_run = false;

	vec_foreach (step, &body->steps) {
		if (may_run || (is_opaque_at(flow, step) && !is_idle(step)))
			step->flags |= STEP_HARD;
		if (!is_idle(step)) {
			may_run = false;
			continue;
		}
		if (!(step->flags & STEP_PADDING))
			step->flags |= STEP_HARD;
		if (kind_is_branch(step->kind) || step->kind == INSTRUCTION_CALL) {
			mark(flow, step->target, STEP_HARD);
			if (step->target >= body_end(body))
				go_to(flow, step->target);
		}
		may_run = (step->flags & STEP_HARD) && !(step->flags & STEP_BROKEN) &&
		          kind_goes_on(step->kind);
	}
	flow->runs_off |= may_run;
}

static void add_padding(struct body *body, struct span span)
{
	if (span.start >= span.end)
		return;
	if (body->paddings.count && vec_last(&body->paddings)->end == span.start)
		vec_last(&body->paddings)->end = span.end;
	else
		vec_push(&body->paddings, span);
}

/* Padding is dead between an instruction that does not go on and one that is known code. */
static bool padding_is_dead(const struct flow *flow, const struct step *first,
                            const struct step *after)
{
	const struct body *body = flow->body;

	if (is_idle(first - 1) || kind_goes_on(first[-1].kind))
		return false;
	if (after > vec_last(&body->steps))
		return !body->is_opaque;
	if (is_idle(after))
		return false;
	return !is_opaque_at(flow, first) || (step_addr(body, first) % CODE_ALIGNMENT &&
	                                      step_addr(body, after) % CODE_ALIGNMENT == 0);
}

/* What follows a segment in its last page is mapped with it, and used for nothing. */
static uint64_t with_rest_of_page(const struct code *code, uint64_t end)
{
	uint64_t page_end = ALIGN_UP(end, PAGE_BYTES);
	size_t count;
	const struct segment *segment = image_segments(code->img, &count);

	for (; count--; segment++)
		if (segment->addr < page_end && segment->addr + segment->memory_size > end)
			return end;
	return page_end;
}

static void find_dead_padding(struct flow *flow)
{
	struct body *body = flow->body;
	struct step *last = vec_last(&body->steps);

	for (struct step *step = body->steps.items + 1; step <= last; step++) {
		struct step *first = step;

		while (step <= last && (step->flags & ~(STEP_HARD | STEP_REFERRED)) == STEP_PADDING)
			step++;
		if (step == first || !padding_is_dead(flow, first, step))
			continue;
		for (; first < step && !(first->flags & STEP_HARD); first++) {
			uint64_t addr = step_addr(body, first);

			first->flags |= STEP_DEAD;
			add_padding(body, (struct span){addr, addr + first->size});
		}
	}
	if (!flow->runs_off && ((last->flags & STEP_DEAD) || !kind_goes_on(last->kind)))
		add_padding(body, (struct span){body_end(body),
		                                with_rest_of_page(flow->code, flow->padding_end)});
}

/* Unless a unit follows, the last of the padding could be the start of data. */
static uint64_t trailing_padding_end(struct code *code, const struct body *body)
{
	uint64_t end = code_skip_padding(code, body_end(body));

	if (end == code_next_unit(code, body_end(body)))
		return end;
	return MAX_OF(ALIGN_DOWN(end, CODE_ALIGNMENT), body_end(body));
}

static void gather_references(struct flow *flow)
{
	struct body *body = flow->body;
	size_t kept = 0;

	flow->padding_end = trailing_padding_end(flow->code, body);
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
	/* Preempted between arming a sequence and starting it, a thread would run it unguarded. */
	vec_foreach (start, &flow->code->rseq_starts) {
		struct step *arming = listing_step_over(body, *start - 1);

		if (arming)
			arming->flags |= STEP_PINNED;
	}
}

static void mark_branch_targets(struct body *body)
{
	vec_foreach (step, &body->steps) {
		struct step *to = kind_is_branch(step->kind) && !is_idle(step)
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

static bool is_known_code(const struct flow *flow)
{
	uint64_t start;

	return image_frame_entry_at(flow->code->img, flow->body->unit.addr, &start) ||
	       image_go_origin(flow->code->img, flow->body->unit.addr) != GO_NONE;
}

/* Hand-written tables in code can have names just like those of functions. */
static bool may_be_data(const struct flow *flow)
{
	const struct body *body = flow->body;

	if (is_known_code(flow))
		return false;
	vec_foreach (step, &body->steps)
		if (!is_idle(step) && !(step->flags & STEP_PINNED) &&
		    ((step->flags & STEP_NEWER) || idioms_is_nonsense(flow->code, body, step)))
			return true;
	return body->steps.items[0].flags & STEP_DATA;
}

static bool has_unexplained_unknown(const struct flow *flow)
{
	const struct body *body = flow->body;
	struct instruction whole;
	bool may_run = false;

	vec_foreach (step, &body->steps) {
		may_run = (may_run || (step->flags & STEP_HARD)) && is_idle(step) &&
		          !(step->flags & STEP_DATA);
		if (may_run && (step->flags & STEP_BROKEN) &&
		    !instruction_decode_in(flow->code->img, step_addr(body, step), &whole))
			return true;
		may_run &= kind_goes_on(step->kind);
	}
	return false;
}

/* Unknown bytes that control may or may not come to, as after a call, may be data or a new kind of
 * instruction. The listing may be out of step after them, so a branch may start at any byte. */
static void allow_for_unknown(struct flow *flow)
{
	struct body *body = flow->body;
	struct instruction branch;

	if (body->is_regular || !has_unexplained_unknown(flow))
		return;
	body->unit.caveat = "it has bytes that the decoder does not know; if they are code, a call "
	                    "that runs them may show no return";
	flow->runs_off |= is_idle(vec_last(&body->steps));
	vec_foreach (step, &body->steps)
		for (uint64_t at = 0; is_idle(step) && at < step->size; at++)
			if (instruction_decode_in(flow->code->img, step_addr(body, step) + at,
			                          &branch) &&
			    kind_is_branch(branch.kind))
				mark(flow, branch.target, STEP_HARD);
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
		body->is_regular = body->is_opaque = flow.runs_off = flow.meets_unknown = false;
	}
	if (may_be_data(&flow))
		body->unit.problem = "its bytes look like data, or are unknown to the decoder";
	else if (flow.meets_unknown)
		body->unit.problem = "it has an instruction that the decoder does not know";
	vec_foreach (step, &body->steps)
		body->unit.has_newer |= (step->flags & STEP_NEWER) && !is_idle(step);
	allow_for_unknown(&flow);
	allow_for_unreached(&flow);
	apply_pins(&flow);
	idioms_mark(code, body);
	if (!body->unit.problem)
		find_dead_padding(&flow);
	mark_branch_targets(body);
	if (image_is_go(code->img))
		go_mark(code, body);
	vec_free(&flow.references);
	vec_free(&flow.starts);
	vec_free(&flow.pending);
}
