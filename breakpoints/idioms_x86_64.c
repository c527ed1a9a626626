/* Runs of instructions that mean more than they say. */
#include "breakpoints/code_private.h"

#include <string.h>

#include "agent/registers_x86_64.h"
#include "base/macros.h"

enum {
	STORE_SIZE = 4,
	GO_PROLOGUE_STEPS = 6,
};

/* mov %reg, (%rsp) */
static bool replaces_return_address(const uint8_t *bytes, uint8_t *reg)
{
	*reg = (uint8_t)((bytes[0] & 4) << 1 | (bytes[2] >> 3 & 7));
	return (bytes[0] & ~4) == 0x48 && bytes[1] == 0x89 && (bytes[2] & 0xc7) == 4 &&
	       bytes[3] == 0x24;
}

/* A retpoline calls past a loop that catches speculation, replaces its return address, and
 * returns. */
bool idioms_is_thunk(struct code *code, uint64_t addr, struct site_operand *operand)
{
	size_t size;
	const uint8_t *bytes = image_bytes(code->img, addr, &size);
	uint8_t reg;

	if (size < JUMP_SIZE || bytes[0] != OPCODE_CALL || memcmp(bytes + 2, "\0\0\0", 3))
		return false;
	size_t store = JUMP_SIZE + (size_t)bytes[1];

	if (size <= store + STORE_SIZE || !replaces_return_address(bytes + store, &reg) ||
	    bytes[store + STORE_SIZE] != 0xc3)
		return false;
	*operand = (struct site_operand){.base = reg, .index = NO_REGISTER};
	return true;
}

bool idioms_is_thunk_return(const struct body *body, const struct step *step)
{
	uint8_t reg;

	return step - body->steps.items >= 2 && step[-1].size == STORE_SIZE &&
	       (step[-1].flags & STEP_HARD) && !kind_is_call(step[-2].kind) &&
	       replaces_return_address(body->bytes + step[-1].offset, &reg);
}

bool idioms_calls_through_stack(const struct body *body, const struct step *step)
{
	return step->kind == INSTRUCTION_CALL_INDIRECT &&
	       listing_decode(body, step).operand.base == X86_RSP;
}

/* No instruction, two zeros, or a transfer to where no code is. Calls to an undefined weak
 * function lead to address 0. */
bool idioms_is_nonsense(const struct code *code, const struct body *body, const struct step *step)
{
	const uint8_t *bytes = body->bytes + step->offset;

	if (kind_is_branch(step->kind) || step->kind == INSTRUCTION_CALL)
		return step->target && !image_is_code(code->img, step->target);
	return (step->flags & STEP_BROKEN) || (step->size == 2 && !bytes[0] && !bytes[1]);
}

bool idioms_takes_own_address(const struct body *body, const struct step *step)
{
	const struct step *callee =
	        step->kind == INSTRUCTION_CALL ? listing_step_over(body, step->target) : NULL;

	if (!callee || callee <= step)
		return false;
	const uint8_t *bytes = body->bytes + (step->target - body->unit.addr);

	if (bytes[0] == 0x41 && body_holds(body, step->target + 1))
		bytes++;
	return (bytes[0] & 0xf8) == 0x58;
}

/* Unwinders know a signal frame by these bytes at its return address. */
static void pin_signal_return(struct body *body, struct step *syscall)
{
	static const char tail[] = "\x0f\0\0\0\x0f\x05";
	size_t end = syscall->offset + syscall->size, length = sizeof(tail) - 1;

	if (end <= length || memcmp(body->bytes + end - length, tail, length) != 0)
		return;
	uint8_t opcode = body->bytes[end - length - 1];
	size_t size = opcode == 0xb8 ? length + 1 : opcode == 0xc0 ? length + 3 : 0;

	for (struct step *step = syscall; size && step > body->steps.items; step--)
		if (step->offset + size > end)
			step[-1].flags |= STEP_PINNED;
}

static bool is_named(struct code *code, uint64_t addr, const char *prefix)
{
	const struct code_range *range = image_range_at(code->img, addr);

	return range && range->symbol && !strncmp(range->symbol->name, prefix, strlen(prefix));
}

static void mark_call(struct code *code, struct body *body, struct step *call)
{
	struct site_operand operand;

	if (body_holds(body, call->target) &&
	    idioms_is_thunk(code, step_addr(body, call), &operand)) {
		struct step *store = listing_step_at(body, call->target);

		if (!call->offset)
			body->unit.problem = "it is a retpoline thunk, not a function";
		for (struct step *step = call; store && step <= store + 1; step++)
			if (step <= vec_last(&body->steps))
				step->flags |= STEP_PINNED;
	}
	/* With split stacks, __morestack calls what follows the return that follows its call. */
	if (vec_last(&body->steps) - call >= 2 && call[1].kind == INSTRUCTION_RETURN &&
	    (call[2].flags & STEP_REACHED))
		call[2].flags |= STEP_HARD;
	/* Go resumes here after a panic is recovered. */
	if (image_is_go(code->img) && is_named(code, call->target, "runtime.deferreturn"))
		call->flags |= STEP_HARD;
}

void idioms_mark(struct code *code, struct body *body)
{
	vec_foreach (step, &body->steps) {
		if (step->kind == INSTRUCTION_FIXED)
			pin_signal_return(body, step);
		else if (step->kind == INSTRUCTION_CALL)
			mark_call(code, body, step);
	}
	if (image_is_go(code->img) && body->unit.size <= 32 &&
	    is_named(code, body->unit.addr, "runtime.goexit") &&
	    (body->steps.items[0].flags & STEP_PADDING))
		body->unit.problem = "it is never called: goroutines return into its middle";
}

/* cmp 0x10(%r14), %reg: the function itself reads its goroutine's stack limit. Else NULL. */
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

const struct step *idioms_go_growth(const struct body *body)
{
	const struct step *check = go_stack_check(body);

	return check && check < vec_last(&body->steps) && check[1].kind == INSTRUCTION_BRANCH
	               ? listing_step_at(body, check[1].target)
	               : NULL;
}

/* The compiler marks these as no place to preempt, or the stack would grow for nothing. */
bool idioms_is_never_preempted(const struct body *body, const struct step *step)
{
	const struct step *growth = idioms_go_growth(body);

	if (!growth || step <= growth)
		return growth && step == go_stack_check(body) + 1;
	while (growth < step && growth->kind == INSTRUCTION_PLAIN)
		growth++;
	return growth == step;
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

bool idioms_on_goroutine(struct code *code, const struct body *body)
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
