/* What Go's runtime needs of a function's code. It preempts a goroutine, or turns a fault into a
 * panic, only at an address in its own tables; and it must still do so if sonde is killed. */
#include "breakpoints/code/code_private.h"

#include <string.h>

#include "base/macros.h"
#include "base/strings.h"
#include "symbols/go_table.h"

enum {
	GO_PROLOGUE_STEPS = 6
};

static bool is_named(struct code *code, uint64_t addr, const char *prefix)
{
	const struct code_range *range = image_range_at(code->img, addr);

	return range && range->symbol && starts_with(range->symbol->name, prefix);
}

/* The prologue's cmp 0x10(%r14), %reg, which reads the goroutine's stack limit; or NULL. */
static const struct step *go_stack_check(const struct body *body)
{
	for (size_t i = 0; i < MIN_OF(body->steps.count, GO_PROLOGUE_STEPS); i++) {
		const struct step *step = &body->steps.items[i];
		const uint8_t *bytes = body->bytes + step->offset;

		if (bytes[0] == 0x64) /* it has to fetch the goroutine first */
			return NULL;
		if (step->size == 4 && (bytes[0] & ~4) == 0x49 && bytes[1] == 0x3b &&
		    (bytes[2] & 0xc7) == 0x46 && (bytes[3] == 0x10 || bytes[3] == 0x18))
			return step;
	}
	return NULL;
}

/* Go never preempts at the stack check's branch, nor from its target up to the call for a larger
 * stack, since the stack would then grow for nothing. */
static void mark_stack_check(struct body *body)
{
	const struct step *check = go_stack_check(body), *last = vec_last(&body->steps);

	if (!check || check == last || check[1].kind != INSTRUCTION_BRANCH)
		return;
	struct step *branch = &body->steps.items[check + 1 - body->steps.items];
	struct step *growth = listing_step_at(body, branch->target);

	branch->flags |= STEP_UNPREEMPTED;
	if (!growth || growth <= branch)
		return;
	growth->flags |= STEP_WAY_IN; /* it needs a patch if a pad overwrites what follows */
	for (; growth < last && growth->kind == INSTRUCTION_PLAIN; growth++)
		growth[1].flags |= STEP_UNPREEMPTED;
}

/* Of the instructions that run straight on to the branch, one stays, so that the loop comes to an
 * address of its own on every turn. */
static void mark_loop(struct body *body, struct step *branch)
{
	struct step *first = body->steps.items, *kept = branch;

	for (struct step *step = branch; step > first && !(step->flags & STEP_TARGET);) {
		step--;
		if (kind_is_call(step->kind))
			return;
		if (step == first || !kind_goes_on(step->kind) || !step_is_reached(step))
			break;
		if (kept == branch || (!(kept->flags & STEP_STAYS) && step->offset >= JUMP_SIZE))
			kept = step;
	}
	kept->flags |= STEP_STAYS | STEP_WAY_IN;
	if (branch->target == body->unit.addr) /* a goroutine that is parked here makes no call */
		branch->flags |= STEP_WAY_IN;
}

/* Whether the step may fault while the function has a frame. With no frame, Go puts a fault at an
 * unknown address down to the caller, and still panics. */
static bool faults_in_frame(struct code *code, const struct body *body, const struct step *step)
{
	uint64_t size;

	return instruction_may_fault(body->bytes + step->offset, step->size) &&
	       (!image_go_frame_size(code->img, step_addr(body, step), &size) || size);
}

void go_mark(struct code *code, struct body *body)
{
	const struct step *check = go_stack_check(body);

	if (body->unit.size <= 32 && is_named(code, body->unit.addr, "runtime.goexit") &&
	    (body->steps.items[0].flags & STEP_PADDING))
		body->unit.problem = "it is never called: goroutines return into its middle";
	/* Without the runtime's names, its signal handler cannot be found, nor its rules kept. */
	if (go_table_is_unreadable(code->img) && image_is_stripped(code->img) &&
	    image_go_origin(code->img, body->unit.addr) != GO_NONE)
		body->unit.problem = "it is stripped Go code, whose table sonde cannot read";
	mark_stack_check(body);
	vec_foreach (step, &body->steps) {
		if (!step_is_reached(step))
			continue;
		/* Go resumes here after a panic is recovered. */
		if (step->kind == INSTRUCTION_CALL &&
		    is_named(code, step->target, "runtime.deferreturn"))
			step->flags |= STEP_WAY_IN;
		if (step != check && faults_in_frame(code, body, step))
			step->flags |= STEP_STAYS | STEP_WAY_IN;
		if (kind_is_branch(step->kind) && body_holds(body, step->target) &&
		    step->target <= step_addr(body, step))
			mark_loop(body, step);
	}
}

/* A wrapper that assembly calls loads r14 from thread-local storage before it calls on. */
static bool fetches_goroutine(const struct body *body)
{
	vec_foreach (step, &body->steps) {
		if (kind_is_call(step->kind))
			break;
		if (body->bytes[step->offset] == 0x64)
			return true;
	}
	return false;
}

bool go_on_goroutine(struct code *code, const struct body *body)
{
	uint64_t addr = body->unit.addr;
	enum go_origin origin = image_go_origin(code->img, addr);

	if (origin == GO_NONE || origin == GO_ASSEMBLY)
		return false;
	if (go_stack_check(body))
		return true;
	/* Without that check, the runtime's own code may run on a thread that has no goroutine. */
	return origin == GO_COMPILED && !fetches_goroutine(body) &&
	       !is_named(code, addr, "runtime.") && !is_named(code, addr, "runtime/internal/") &&
	       !is_named(code, addr, "runtime/cgo") && !is_named(code, addr, "internal/runtime/") &&
	       !is_named(code, addr, "internal/abi.") && !is_named(code, addr, "internal/cpu.");
}
