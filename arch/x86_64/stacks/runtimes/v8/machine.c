/* How V8's generated code makes and leaves its frames on x86-64. */
#include "stacks/runtimes/v8/machine.h"

#include <string.h>

#include "base/macros.h"
#include "stacks/runtimes/v8/code.h"

enum {
	WORD = 8,
	PROLOGUE_SIZE_MAX = 96,
	EPILOGUE_SIZE_MAX = 32,
	REX_B = 0x41,
	PUSH = 0x50,
	POP = 0x58,
	RET = 0xc3,
	RET_AND_POP = 0xc2,
};

static bool is_known(const struct runtime_walk *walk, unsigned number)
{
	return walk->registers.known >> number & 1;
}

uint64_t v8_frame_pointer(const struct runtime_walk *walk)
{
	return is_known(walk, DWARF_RBP) ? walk->registers.value[DWARF_RBP] : 0;
}

/* Generated code preserves no other register. */
static bool return_to(struct runtime_walk *walk, uint64_t pc, uint64_t sp, uint64_t fp)
{
	if (!(pc >> 16) || pc >> 56)
		return false;
	walk->registers = (struct unwind_registers){
	        .value = {[DWARF_RIP] = pc, [DWARF_RSP] = sp, [DWARF_RBP] = fp},
	        .known = 1U << DWARF_RIP | 1U << DWARF_RSP | 1U << DWARF_RBP};
	walk->is_return = true;
	return true;
}

bool v8_step_by_frame_pointer(struct runtime_walk *walk)
{
	uint64_t fp = v8_frame_pointer(walk), outer, pc;

	return fp % WORD == 0 && fp >= walk->registers.value[DWARF_RSP] &&
	       stack_copy_word(walk->copy, fp, &outer) &&
	       stack_copy_word(walk->copy, fp + WORD, &pc) &&
	       return_to(walk, pc, fp + WORD + WORD, outer);
}

bool v8_step_through(struct runtime_walk *walk, uint64_t slot)
{
	uint64_t pc;

	return stack_copy_word(walk->copy, slot, &pc) &&
	       return_to(walk, pc, slot + WORD, v8_frame_pointer(walk));
}

static bool step_in_prologue(struct runtime_walk *walk, struct v8_heap *heap,
                             const struct v8_code *code, uint64_t offset)
{
	static const char enter[] = "\x55\x48\x89\xe5"; /* push %rbp; mov %rsp, %rbp */
	uint64_t sp = walk->registers.value[DWARF_RSP];
	uint8_t bytes[PROLOGUE_SIZE_MAX];
	size_t size = MIN_OF(code->size, sizeof(bytes));

	if (offset >= size || !v8_read(heap, code->start, bytes, size))
		return false;
	const uint8_t *push = memmem(bytes, size, enter, strlen(enter));

	return push && bytes + offset <= push + 1 &&
	       v8_step_through(walk, bytes + offset > push ? sp + WORD : sp);
}

/* After the frame is left, the code either returns at once, or goes on:
 *     cmp $N, COUNT; jg 1f; ret $N; 1: pop %rX; lea (%rsp,COUNT,8), %rsp; push %rX; ret */
static bool step_in_epilogue(struct runtime_walk *walk, struct v8_heap *heap,
                             const struct v8_code *code, uint64_t offset)
{
	static const char leave[] = "\x48\x8b\xe5\x5d"; /* mov %rbp, %rsp; pop %rbp */
	uint64_t sp = walk->registers.value[DWARF_RSP];
	uint8_t bytes[2 * EPILOGUE_SIZE_MAX] = {0};
	size_t here = MIN_OF(offset, (uint64_t)EPILOGUE_SIZE_MAX);

	if (!v8_read(heap, code->start + offset - here, bytes,
	             MIN_OF(code->size - offset + here, sizeof(bytes))))
		return false;
	const uint8_t *pc = bytes + here, *at = memmem(bytes, here, leave, strlen(leave));

	if (!at)
		return false;
	at += strlen(leave);
	if (*at == RET || *at == RET_AND_POP)
		return at == pc && v8_step_through(walk, sp);
	for (const uint8_t *pop = NULL, *end = at + EPILOGUE_SIZE_MAX - 2; at < end; at++) {
		if (at[0] == REX_B && (at[1] & ~7) == POP)
			pop = at;
		if (!pop || at[0] != REX_B || (at[1] & ~7) != PUSH || at[2] != RET)
			continue;
		if (pc <= pop || pc == at + 2)
			return v8_step_through(walk, sp);
		unsigned holder = DWARF_R8 + (at[1] & 7);

		return pc <= at && is_known(walk, holder) &&
		       return_to(walk, walk->registers.value[holder], sp, v8_frame_pointer(walk));
	}
	return false;
}

bool v8_step_outside_frame(struct runtime_walk *walk, struct v8_heap *heap,
                           const struct v8_code *code)
{
	uint64_t offset = walk->registers.value[DWARF_RIP] - code->start;

	/* Builtins make and leave the frames of baseline code. */
	if (code->kind == V8_CODE_BASELINE)
		return code->positions.count && offset < code->positions.items[0].offset &&
		       v8_step_through(walk, walk->registers.value[DWARF_RSP]);
	return step_in_prologue(walk, heap, code, offset) ||
	       step_in_epilogue(walk, heap, code, offset);
}

uint64_t v8_running_offset(const struct runtime_walk *walk, uint64_t bytecode)
{
	const uint64_t *value = walk->registers.value;

	if (walk->is_return || !is_known(walk, DWARF_R9) || !is_known(walk, DWARF_R12) ||
	    value[DWARF_R12] != bytecode || value[DWARF_R9] > INT32_MAX)
		return 0;
	return value[DWARF_R9] << 32;
}
