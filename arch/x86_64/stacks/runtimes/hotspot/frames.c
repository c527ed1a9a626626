/* How HotSpot's frames lie on the stack on x86-64.
 *
 * An interpreted frame is found from rbp, and a compiled one from rsp and its fixed size. Compiled
 * code uses rbp for anything, but saves it under the return address. A thread may also be caught
 * while a frame is half made or half gone, which looking ahead tells. */
#include "stacks/runtimes/hotspot/look_ahead.h"

enum {
	WORD = 8,
	FRAME_SIZE_MAX = 1 << 20,

	/* The words of an interpreted frame, by how far below rbp they are. They are pushed in this
	 * order, and until then the first two are in r13 and rbx. */
	CALLER_SP_BELOW = 1 * WORD,
	METHOD_BELOW = 3 * WORD,
	BYTECODE_BELOW = 8 * WORD,

	/* How many instructions to look ahead. */
	EPILOGUE_BUDGET = 10,
	PROLOGUE_BUDGET = 64,
	STUB_BUDGET = 4096,
};

static bool knows(const struct unwind_registers *registers, unsigned number)
{
	return registers->known >> number & 1;
}

bool hotspot_follows_call(const struct hotspot_vm *vm, uint64_t pc)
{
	uint8_t code[5];

	/* Generated code calls a near address, or one in a register. */
	return hotspot_read(vm, pc - sizeof(code), code, sizeof(code)) &&
	       (code[0] == 0xe8 || (code[3] == 0xff && (code[4] & 0xf8) == 0xd0));
}

/* Takes the step, if these can be the caller's registers. */
static bool go_to(struct hotspot_step *step, const struct unwind_registers *caller)
{
	uint64_t sp = caller->value[DWARF_RSP];

	if (!knows(caller, DWARF_RIP) || !knows(caller, DWARF_RSP) || sp % WORD ||
	    sp - step->registers.value[DWARF_RSP] > FRAME_SIZE_MAX ||
	    !hotspot_may_return_to(step, caller->value[DWARF_RIP]))
		return false;
	step->registers = *caller;
	return true;
}

/* Reads the caller's rbp at `link` and the return address above it, as they are or will be. */
static bool read_link(const struct hotspot_step *step, const struct look_ahead *ahead,
                      uint64_t link, struct unwind_registers *caller)
{
	uint64_t *pc = &caller->value[DWARF_RIP], *fp = &caller->value[DWARF_RBP];

	*caller = (struct unwind_registers){.known = 1 << DWARF_RIP | 1 << DWARF_RSP |
	                                             1 << DWARF_RBP};
	caller->value[DWARF_RSP] = link + WORD + WORD;
	if (!ahead)
		return stack_copy_word(step->copy, link, fp) &&
		       stack_copy_word(step->copy, link + WORD, pc);
	if (!look_ahead_word(ahead, link, fp))
		caller->known &= ~(1U << DWARF_RBP);
	return look_ahead_word(ahead, link + WORD, pc);
}

static bool leave_by_size(struct hotspot_step *step, const struct look_ahead *ahead)
{
	const struct unwind_registers *now = ahead ? &ahead->path.registers : &step->registers;
	uint64_t link = now->value[DWARF_RSP] + step->code->frame_size - WORD - WORD;
	struct unwind_registers caller;

	return step->code->frame_size && read_link(step, ahead, link, &caller) &&
	       go_to(step, &caller);
}

/* For the end of a path. A jump to other code leaves the return address on top of the stack. */
static bool leave_by_path(struct hotspot_step *step, const struct look_ahead *ahead,
                          enum look_ahead_event event)
{
	struct unwind_registers caller = ahead->path.registers;

	if (event == AHEAD_RETURN)
		return go_to(step, &caller);
	if (event != AHEAD_JUMP_OUT && event != AHEAD_JUMP_COMPUTED)
		return false;
	if (!look_ahead_word(ahead, caller.value[DWARF_RSP], &caller.value[DWARF_RIP]))
		return false;
	caller.known |= 1 << DWARF_RIP;
	caller.value[DWARF_RSP] += WORD;
	/* An adapter moves the return address, and passes the caller's stack pointer in r13. */
	if (step->code->kind == HOTSPOT_ADAPTER && event == AHEAD_JUMP_COMPUTED) {
		if (!knows(&caller, DWARF_R13))
			return false;
		caller.value[DWARF_RSP] = caller.value[DWARF_R13];
	}
	return go_to(step, &caller);
}

static bool leave_by_any_path(struct hotspot_step *step)
{
	struct look_ahead ahead;
	enum look_ahead_event event;

	look_ahead_begin(&ahead, step, STUB_BUDGET);
	while ((event = look_ahead_next(&ahead)) && !leave_by_path(step, &ahead, event))
		continue;
	look_ahead_end(&ahead);
	return event;
}

/* ---- The interpreter ---- */

/* At the start of a method, up to the instruction that sets rbp. */
static bool leave_unmade_frame(struct hotspot_step *step, const struct look_ahead *ahead)
{
	const struct unwind_registers *then = &ahead->path.registers;
	struct unwind_registers caller;

	if (!knows(then, DWARF_R13) || !knows(then, DWARF_RBX) ||
	    !read_link(step, ahead, then->value[DWARF_RSP], &caller))
		return false;
	caller.value[DWARF_RSP] = then->value[DWARF_R13];
	step->method = then->value[DWARF_RBX];
	step->has_method = go_to(step, &caller);
	return step->has_method;
}

/* Takes the step if rbp is not this frame's: before a method has made its frame, after it has taken
 * it down, or in one of the few methods that have none. */
static bool leave_without_frame(struct hotspot_step *step)
{
	struct look_ahead ahead;
	enum look_ahead_event event;
	bool has_left = false;

	look_ahead_begin(&ahead, step, PROLOGUE_BUDGET);
	do
		event = look_ahead_next(&ahead);
	while (event == AHEAD_CALL || event == AHEAD_JUMP_OUT);
	if (event == AHEAD_ENTER)
		has_left = leave_unmade_frame(step, &ahead);
	else if (event == AHEAD_RETURN || event == AHEAD_JUMP_COMPUTED)
		has_left = go_to(step, &ahead.path.registers);
	look_ahead_end(&ahead);
	return has_left;
}

/* A word of the frame, or the register that holds it until it has been pushed. */
static bool read_slot(const struct hotspot_step *step, unsigned below, unsigned number,
                      uint64_t *word)
{
	const struct unwind_registers *registers = &step->registers;
	uint64_t slot = registers->value[DWARF_RBP] - below;

	*word = registers->value[number];
	return slot < registers->value[DWARF_RSP] ? knows(registers, number)
	                                          : stack_copy_word(step->copy, slot, word);
}

static enum runtime_step leave_interpreted(struct hotspot_step *step)
{
	uint64_t fp = step->registers.value[DWARF_RBP], sp = step->registers.value[DWARF_RSP];
	struct unwind_registers caller;

	if (!knows(&step->registers, DWARF_RBP))
		return RUNTIME_NOT_MINE;
	if (!step->is_calling_java && leave_without_frame(step))
		return RUNTIME_STEPPED;
	if (fp % WORD || fp - sp > FRAME_SIZE_MAX ||
	    !read_slot(step, METHOD_BELOW, DWARF_RBX, &step->method))
		return RUNTIME_CUT;
	step->has_method = true;
	/* The present bytecode's address is in r13, and is saved for each call. */
	if (!step->is_return && knows(&step->registers, DWARF_R13))
		step->bytecode = step->registers.value[DWARF_R13];
	if (fp - BYTECODE_BELOW >= sp &&
	    stack_copy_word(step->copy, fp - BYTECODE_BELOW, &step->saved_code))
		step->code_slot = fp - BYTECODE_BELOW;
	if (fp - METHOD_BELOW >= sp)
		step->method_slot = fp - METHOD_BELOW;
	step->return_slot = fp + WORD;
	return read_link(step, NULL, fp, &caller) &&
	                       read_slot(step, CALLER_SP_BELOW, DWARF_R13,
	                                 &caller.value[DWARF_RSP]) &&
	                       go_to(step, &caller)
	               ? RUNTIME_STEPPED
	               : RUNTIME_CUT;
}

/* ---- Compiled methods ---- */

/* Takes the step if the method is in its prologue, or near the end of a path. */
static bool leave_partial_frame(struct hotspot_step *step)
{
	bool is_early = step->pc < step->code->prologue_end;
	struct look_ahead ahead;
	enum look_ahead_event event;

	look_ahead_begin(&ahead, step, is_early ? PROLOGUE_BUDGET : EPILOGUE_BUDGET);
	ahead.goal = is_early ? step->code->prologue_end : 0;
	do
		event = look_ahead_next(&ahead);
	while (event == AHEAD_ENTER || event == AHEAD_LEAVE || (is_early && event == AHEAD_CALL));
	bool has_left = event == AHEAD_GOAL ? leave_by_size(step, &ahead)
	                                    : leave_by_path(step, &ahead, event);

	look_ahead_end(&ahead);
	return has_left;
}

static bool find_original_pc(struct hotspot_step *step)
{
	const struct hotspot_code *code = step->code;

	if (step->pc != code->deopt_handlers[0] && step->pc != code->deopt_handlers[1])
		return true;
	step->pc_slot = step->registers.value[DWARF_RSP] + code->original_pc;
	return stack_copy_word(step->copy, step->pc_slot, &step->pc) && step->pc > code->start &&
	       step->pc <= code->end;
}

static bool leave_compiled(struct hotspot_step *step)
{
	if (step->is_return) {
		step->has_method = find_original_pc(step);
		return step->has_method && (leave_by_size(step, NULL) ||
		                            (!step->is_calling_java && leave_by_any_path(step)));
	}
	/* The stubs after the body lead to what the method calls, so they return to the method. */
	if (step->pc >= step->code->body_end && leave_partial_frame(step))
		return true;
	/* Without a caller to confirm it, the code may have replaced what the thread was running.
	 */
	step->has_method =
	        leave_partial_frame(step) || leave_by_size(step, NULL) || leave_by_any_path(step);
	return step->has_method;
}

/* ---- Stubs ---- */

static bool leave_stub(struct hotspot_step *step)
{
	struct unwind_registers caller;

	if (step->pc == step->cache->call_stub_return)
		return knows(&step->registers, DWARF_RBP) &&
		       read_link(step, NULL, step->registers.value[DWARF_RBP], &caller) &&
		       go_to(step, &caller);
	return (step->is_return && leave_by_size(step, NULL)) || leave_by_any_path(step);
}

enum runtime_step hotspot_step_out(struct hotspot_step *step)
{
	if (step->code->kind == HOTSPOT_INTERPRETER)
		return leave_interpreted(step);
	bool has_left =
	        step->code->kind == HOTSPOT_COMPILED ? leave_compiled(step) : leave_stub(step);

	return has_left ? RUNTIME_STEPPED : RUNTIME_CUT;
}
