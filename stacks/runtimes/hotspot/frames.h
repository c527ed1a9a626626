/* One step of unwinding through HotSpot's generated code. hotspot.c and the port's frames.c share
 * this: the first names frames, and the second knows how they lie on the stack. */
#pragma once
#include "stacks/runtime.h"
#include "stacks/runtimes/hotspot/code.h"

struct hotspot_step {
	const struct hotspot_vm *vm;
	struct hotspot_code_cache *cache;
	const struct stack_copy *copy;
	uint64_t round;

	struct hotspot_code *code;         /* what the frame runs */
	struct unwind_registers registers; /* the frame's; a step makes them its caller's */
	bool is_return;
	bool is_calling_java; /* the frame inside this one is a Java method's */

	/* What the port has found out. A frame that is being made or taken down may be no method's.
	 */
	bool has_method;
	uint64_t pc;                   /* of a compiled frame, even if it is to be deoptimised */
	uint64_t method;               /* of an interpreted one */
	uint64_t bytecode, saved_code; /* two guesses at the address of its present bytecode */

	/* Where on the stack some of these were found, or 0. */
	uint64_t pc_slot, method_slot, code_slot, return_slot;
};

/* Whether a call that this frame's code has been entered by can return to pc. */
bool hotspot_may_return_to(const struct hotspot_step *step, uint64_t pc);

/* ---- The port ---- */

/* Gives RUNTIME_NOT_MINE only if it needs a register that is not known. */
enum runtime_step hotspot_step_out(struct hotspot_step *step);

bool hotspot_follows_call(const struct hotspot_vm *vm, uint64_t pc);
