/* How V8's generated code makes and leaves its frames on x86-64. */
#include "stacks/runtimes/v8/machine.h"

#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"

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

enum return_place {
	ON_TOP,
	UNDER_FRAME_POINTER,
	IN_R8, /* or in a later register */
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

static void add_edge(v8_edge_vec *out, size_t start, size_t end, enum return_place place)
{
	if (!out->count || vec_last(out)->end < start)
		vec_push(out, (struct v8_edge){start, end, place});
}

/* After the frame is left, the code either returns at once, or goes on:
 *     cmp $N, COUNT; jg 1f; ret $N; 1: pop %rX; lea (%rsp,COUNT,8), %rsp; push %rX; ret */
static void add_epilogue(const uint8_t *code, size_t start, size_t size, v8_edge_vec *out)
{
	size_t pop = 0;

	if (start < size && (code[start] == RET || code[start] == RET_AND_POP)) {
		add_edge(out, start, start, ON_TOP);
		return;
	}
	for (size_t at = start; at + 2 < size && at < start + EPILOGUE_SIZE_MAX; at++) {
		if (code[at] == REX_B && (code[at + 1] & ~7) == POP)
			pop = at;
		if (!pop || code[at] != REX_B || (code[at + 1] & ~7) != PUSH || code[at + 2] != RET)
			continue;
		add_edge(out, start, pop, ON_TOP);
		add_edge(out, pop + 1, at, IN_R8 + (code[at + 1] & 7));
		add_edge(out, at + 2, at + 2, ON_TOP);
		return;
	}
}

void v8_find_edges(const struct buffer *instructions, v8_edge_vec *out)
{
	static const char enter[] = "\x55\x48\x89\xe5"; /* push %rbp; mov %rsp, %rbp */
	static const char leave[] = "\x48\x8b\xe5\x5d"; /* mov %rbp, %rsp; pop %rbp */
	const uint8_t *code = (const uint8_t *)buffer_text(instructions);
	size_t size = instructions->size;
	const uint8_t *at =
	        memmem(code, MIN_OF(size, (size_t)PROLOGUE_SIZE_MAX), enter, strlen(enter));

	if (at) {
		size_t push = (size_t)(at - code);

		add_edge(out, 0, push, ON_TOP);
		add_edge(out, push + 1, push + 1, UNDER_FRAME_POINTER);
	}
	for (size_t from = 0; (at = memmem(code + from, size - from, leave, strlen(leave)));) {
		from = (size_t)(at - code) + strlen(leave);
		add_epilogue(code, from, size, out);
	}
}

bool v8_step_at_edge(struct runtime_walk *walk, const struct v8_edge *edge)
{
	uint64_t sp = walk->registers.value[DWARF_RSP];

	if (edge->return_place < IN_R8)
		return v8_step_through(walk, edge->return_place == ON_TOP ? sp : sp + WORD);
	unsigned holder = DWARF_R8 + edge->return_place - IN_R8;

	return is_known(walk, holder) &&
	       return_to(walk, walk->registers.value[holder], sp, v8_frame_pointer(walk));
}

uint64_t v8_running_offset(const struct runtime_walk *walk, uint64_t bytecode)
{
	const uint64_t *value = walk->registers.value;

	if (walk->is_return || !is_known(walk, DWARF_R9) || !is_known(walk, DWARF_R12) ||
	    value[DWARF_R12] != bytecode || value[DWARF_R9] > INT32_MAX)
		return 0;
	return value[DWARF_R9] << 32;
}
