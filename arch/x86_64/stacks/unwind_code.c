/* Steps out of frames that no unwind table describes: signal frames, Go, JIT code and assembly. */
#include "stacks/unwind_private.h"

#include <string.h>
#include <ucontext.h>

enum {
	WORD = 8,
	CALL_SIZE_MAX = 7,
	SCANNED_WORDS = 256,
	FRAME_SIZE_MAX = 1 << 20,
};

static bool code_is(const struct unwind_step *step, uint64_t addr, const char *bytes, size_t size)
{
	char code[16];

	return step->object && image_read(step->object->image, addr, code, size) &&
	       !memcmp(code, bytes, size);
}

/* A handler returns to "mov $15, %rax; syscall", with the interrupted registers on the stack. */
bool unwind_signal_frame(struct unwind_step *step)
{
	static const char sigreturn[] = "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";
	static const uint8_t slots[REGISTER_GENERAL_COUNT] = {
	        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
	        REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
	uint64_t saved = step->registers.value[DWARF_RSP] + offsetof(ucontext_t, uc_mcontext.gregs);
	struct unwind_registers interrupted = {.known = UNWIND_ALL_REGISTERS};

	if (!code_is(step, step->site + step->is_return, sigreturn, sizeof(sigreturn) - 1))
		return false;
	for (size_t i = 0; i < REGISTER_GENERAL_COUNT; i++)
		if (!unwind_read_word(step, saved + WORD * slots[i], &interrupted.value[i]))
			return false;
	step->registers = interrupted;
	return true;
}

static bool return_through(struct unwind_step *step, uint64_t slot)
{
	uint64_t pc;

	if (!unwind_read_word(step, slot, &pc))
		return false;
	step->registers.value[DWARF_RIP] = pc;
	step->registers.value[DWARF_RSP] = slot + WORD;
	return true;
}

static bool follow_frame_pointer(struct unwind_step *step)
{
	uint64_t frame = step->registers.value[DWARF_RBP], outer;

	if (!(step->registers.known >> DWARF_RBP & 1)) {
		step->end = UNWIND_NEEDS_REGISTERS;
		return false;
	}
	if (frame % WORD || frame - step->registers.value[DWARF_RSP] > FRAME_SIZE_MAX ||
	    !unwind_read_word(step, frame, &outer) || !return_through(step, frame + WORD))
		return false;
	step->registers.value[DWARF_RBP] = outer;
	return true;
}

/* The length of the "call *operand" that code starts with, or 0. */
static size_t indirect_call_size(const uint8_t *code, size_t size)
{
	unsigned mode = code[1] >> 6, base = code[1] & 7;
	bool has_index = mode != 3 && base == 4;

	if (code[0] != 0xff || (code[1] >> 3 & 7) != 2)
		return 0;
	if (has_index && size > 2)
		base = code[2] & 7;
	return 2 + has_index + (mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0);
}

/* Whether pc follows a call that can have led into the function `callee`, which may be NULL. */
static bool returns_from(const struct unwind_step *step, uint64_t pc,
                         const struct code_range *callee)
{
	const struct layout_object *object = layout_find(step->copy->layout, pc);
	uint8_t code[CALL_SIZE_MAX];
	int32_t distance;

	if (!object || !object->image || !image_is_code(object->image, pc - object->bias) ||
	    !image_read(object->image, pc - object->bias - sizeof(code), code, sizeof(code)))
		return false;
	for (size_t size = 2; size <= sizeof(code); size++)
		if (indirect_call_size(code + sizeof(code) - size, size) == size)
			return true;
	if (code[sizeof(code) - 5] != 0xe8)
		return false;
	memcpy(&distance, code + sizeof(code) - 4, sizeof(distance));
	uint64_t target = pc - object->bias + (uint64_t)distance;
	const struct code_range *range = image_range_at(object->image, target);

	if (range && range->is_plt)
		return true;
	if (!callee || object != step->object)
		return object == step->object && image_is_code(object->image, target);
	/* A function with no tables of its own may have reached this one by a tail call. */
	return target == callee->addr || (image_is_code(object->image, target) &&
	                                  !image_frame_entry_at(object->image, target, &target));
}

/* A last resort, for musl and assembly. A stale return address can add a frame that has ended. */
static bool scan_for_return(struct unwind_step *step, const struct code_range *function)
{
	uint64_t slot = step->registers.value[DWARF_RSP], word;

	for (size_t i = 0; i < SCANNED_WORDS && unwind_read_word(step, slot, &word);
	     i++, slot += WORD)
		if (returns_from(step, word, function))
			return return_through(step, slot);
	step->end = UNWIND_COMPLETE;
	return false;
}

/* Go's stacks end in functions that nothing called. */
static bool step_in_go(struct unwind_step *step, uint64_t frame_size)
{
	uint64_t slot = step->registers.value[DWARF_RSP] + frame_size, pc;

	if (!unwind_read_word(step, slot, &pc)) {
		step->end = UNWIND_COMPLETE;
		return false;
	}
	const struct layout_object *object = layout_find(step->copy->layout, pc);

	return object && object->image && image_is_code(object->image, pc - object->bias) &&
	       return_through(step, slot);
}

bool unwind_without_tables(struct unwind_step *step)
{
	static const char prologue[] = "\x55\x48\x89\xe5"; /* push %rbp; mov %rsp, %rbp */
	uint64_t frame_size;

	if (!step->object)
		return follow_frame_pointer(step);
	if (image_go_frame_size(step->object->image, step->site, &frame_size))
		return step_in_go(step, frame_size);
	const struct code_range *function = image_range_at(step->object->image, step->site);

	if (function && step->site >= function->addr + sizeof(prologue) - 1 &&
	    code_is(step, function->addr, prologue, sizeof(prologue) - 1) &&
	    !code_is(step, step->site + step->is_return, "\xc3", 1))
		return follow_frame_pointer(step);
	return scan_for_return(step, function);
}
