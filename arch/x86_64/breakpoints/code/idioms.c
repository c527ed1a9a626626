/* Runs of instructions that mean more than they say. */
#include "breakpoints/code/code_private.h"

#include <string.h>

#include "agent/registers.h"

enum {
	STORE_SIZE = 4,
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
	       (step[-1].flags & STEP_WAY_IN) && !kind_is_call(step[-2].kind) &&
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
		call[2].flags |= STEP_WAY_IN;
}

void idioms_mark(struct code *code, struct body *body)
{
	vec_foreach (step, &body->steps) {
		if (step->kind == INSTRUCTION_FIXED)
			pin_signal_return(body, step);
		else if (step->kind == INSTRUCTION_CALL)
			mark_call(code, body, step);
	}
}
