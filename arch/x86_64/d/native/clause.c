/* Writes a clause as x86-64 code.
 *
 * rbx points to the machine, and each place of its stack of values has a word in the frame. A value
 * gets there only when it must: a constant waits until it is used, and the last result stays in
 * rax. Whatever is more than a few instructions is a call to one of the machine's routines. */
#include "d/native/clause.h"

#include <string.h>

#include "agent/registers.h"
#include "base/buffer.h"
#include "base/mem.h"
#include "vm/machine.h"

#define MACHINE(field) ((struct place){X86_RBX, offsetof(struct vm_machine, field)})
#define BYTES(writer, text) buffer_add((writer)->out, text, sizeof(text) - 1)

/* Opcodes that take a register and a place. Those of two bytes start with 0x0f. */
enum {
	WIDE = 1 << 16, /* on 64 bits */
	SHORT = 1 << 17,
	STORE_BYTE = 0x88,
	STORE = 0x89,
	LOAD = 0x8b,
	LOAD_ADDRESS = 0x8d,
	STORE_IMMEDIATE = 0xc7,
	TEST_BYTE = 0xf6,
	COMPARE_IMMEDIATE = 0x83,
	CALL = 0xff,

	/* What those last two have in place of a register. */
	COMPARE_REGISTER = 7,
	CALL_REGISTER = 2,
};

struct place {
	enum register_number base; /* one of the first eight */
	size_t offset;
};

struct value {
	enum {
		IN_FRAME,
		IN_RAX,
		CONSTANT
	} kind;
	uint64_t constant;
};

struct jump {
	size_t end;  /* of the instruction, whose last four bytes are the distance */
	size_t step; /* that it leads to; the one after the last is the way out */
};

struct writer {
	const struct native_clause *clause;
	struct buffer *out;
	uint32_t index; /* in the program, of the instruction in hand */
	uint32_t height;
	struct value values[VM_STACK_DEPTH + 1];
	VEC(struct jump) jumps;
};

/* ---- Encoding ---- */

static void put_byte(struct writer *w, unsigned byte)
{
	buffer_add(w->out, &(uint8_t){(uint8_t)byte}, 1);
}

static void put_32(struct writer *w, uint64_t value)
{
	buffer_add(w->out, &(uint32_t){(uint32_t)value}, 4);
}

static void put_access(struct writer *w, unsigned opcode, unsigned reg, struct place place)
{
	bool is_near = place.offset <= INT8_MAX;

	if (opcode & SHORT)
		put_byte(w, 0x66);
	if (opcode & WIDE)
		put_byte(w, 0x48);
	if (opcode & 0xff00)
		put_byte(w, opcode >> 8);
	put_byte(w, opcode);
	put_byte(w, (is_near ? 0x40 : 0x80) | reg << 3 | place.base);
	if (place.base == X86_RSP)
		put_byte(w, 0x24);
	if (is_near)
		put_byte(w, (unsigned)place.offset);
	else
		put_32(w, place.offset);
}

static void put_constant(struct writer *w, enum register_number reg, uint64_t constant)
{
	if (constant > UINT32_MAX)
		put_byte(w, 0x48);
	put_byte(w, 0xb8 + reg); /* mov $constant, reg */
	buffer_add(w->out, &constant, constant > UINT32_MAX ? 8 : 4);
}

/* Ends a jump whose opcode has been written. */
static void put_distance(struct writer *w, size_t step)
{
	put_32(w, 0);
	vec_push(&w->jumps, (struct jump){w->out->size, step});
}

/* ---- The stack of values ---- */

/* The frame's first word says which instruction is in hand, in case it faults. */
static struct place in_frame(uint32_t position)
{
	return (struct place){X86_RSP, 8 * (1 + (size_t)position)};
}

static uint32_t frame_size(const struct writer *w)
{
	return ALIGN_UP(8 * (2 + w->clause->most_values), 16);
}

/* It may use rcx. */
static void spill(struct writer *w, uint32_t position)
{
	struct value *value = &w->values[position];

	if (value->kind == IN_RAX) {
		put_access(w, WIDE | STORE, X86_RAX, in_frame(position));
	} else if (value->kind == CONSTANT && value->constant <= INT32_MAX) {
		put_access(w, WIDE | STORE_IMMEDIATE, 0, in_frame(position));
		put_32(w, value->constant);
	} else if (value->kind == CONSTANT) {
		put_constant(w, X86_RCX, value->constant);
		put_access(w, WIDE | STORE, X86_RCX, in_frame(position));
	}
	value->kind = IN_FRAME;
}

static void spill_from(struct writer *w, uint32_t first)
{
	for (uint32_t i = first; i < w->height; i++)
		spill(w, i);
}

static void free_rax(struct writer *w)
{
	for (uint32_t i = 0; i < w->height; i++)
		if (w->values[i].kind == IN_RAX)
			spill(w, i);
}

/* Into rax or rcx. */
static void pop(struct writer *w, enum register_number reg)
{
	struct value value = w->values[--w->height];

	if (reg == X86_RAX)
		free_rax(w);
	if (value.kind == CONSTANT)
		put_constant(w, reg, value.constant);
	else if (value.kind == IN_FRAME)
		put_access(w, WIDE | LOAD, reg, in_frame(w->height));
	else if (reg == X86_RCX)
		BYTES(w, "\x48\x89\xc1"); /* mov %rax, %rcx */
}

static void push(struct writer *w, struct value value)
{
	w->values[w->height++] = value;
}

static void push_rax(struct writer *w)
{
	push(w, (struct value){.kind = IN_RAX});
}

/* ---- Calling the machine's routines ---- */

/* The routine's second argument is in rsi already, and its third is the address of that value. */
static void put_call(struct writer *w, struct place routine, uint32_t position)
{
	put_access(w, LOAD_ADDRESS | WIDE, X86_RDX, in_frame(position));
	BYTES(w, "\x48\x89\xdf"); /* mov %rbx, %rdi */
	put_access(w, STORE_IMMEDIATE, 0, (struct place){X86_RSP, 0});
	put_32(w, w->index);
	put_access(w, CALL, CALL_REGISTER, routine);
	BYTES(w, "\x84\xc0\x0f\x84"); /* test %al, %al; jz */
	put_distance(w, w->clause->steps.count);
}

/* A routine finds its operands in the frame, with their number as its last argument, and leaves its
 * result in place of the first. */
static void call_on_operands(struct writer *w, struct place routine, uint32_t argument,
                             uint32_t operands)
{
	free_rax(w);
	spill_from(w, w->height - operands);
	w->height -= operands;
	put_constant(w, X86_RSI, argument);
	put_constant(w, X86_RCX, operands);
	put_call(w, routine, w->height);
	push(w, (struct value){.kind = IN_FRAME});
}

static void interpret(struct writer *w, const struct native_step *step)
{
	free_rax(w);
	spill_from(w, w->height - step->operands);
	put_constant(w, X86_RSI, w->index);
	put_call(w, MACHINE(routines.step), w->height);
	w->height -= step->operands;
	push(w, (struct value){.kind = IN_FRAME});
}

/* A clock has usually been read already, and an argument given. So the host is asked only if a test
 * says that the value is not at its place in the machine. */
static void write_host_variable(struct writer *w, struct vm_instruction in)
{
	unsigned clock = in.a - (unsigned)VM_TIMESTAMP;
	bool may_be_given =
	        in.op == VM_VARIABLE_AT && in.a == VM_ARGUMENT && in.c < VM_GIVEN_ARGUMENTS;

	free_rax(w);
	if (in.op == VM_VARIABLE_AT)
		push(w, (struct value){CONSTANT, in.c});
	if (clock < VM_CLOCKS) {
		put_access(w, WIDE | LOAD, X86_RAX, MACHINE(clocks[clock]));
		put_access(w, TEST_BYTE, 0, MACHINE(clocks_read));
		put_byte(w, 1U << clock);
		BYTES(w, "\x75\x00"); /* jnz, over the call */
	} else if (may_be_given) {
		put_access(w, WIDE | LOAD, X86_RAX, MACHINE(given[in.c]));
		put_access(w, COMPARE_IMMEDIATE, COMPARE_REGISTER, MACHINE(given_count));
		put_byte(w, in.c);
		BYTES(w, "\x77\x00"); /* ja, likewise */
	}
	size_t from = w->out->size;

	call_on_operands(w, MACHINE(routines.variable), in.a, 1);
	if (clock < VM_CLOCKS || may_be_given) {
		pop(w, X86_RAX);
		w->out->data[from - 1] = (char)(w->out->size - from);
		push_rax(w);
	}
}

/* ---- Instructions ---- */

static void write_extension(struct writer *w, unsigned width)
{
	unsigned shift = (64 - 8 * VM_WIDTH_SIZE(width)) & 63;

	pop(w, X86_RAX);
	BYTES(w, "\x48\xc1\xe0"); /* shl */
	put_byte(w, shift);
	BYTES(w, "\x48\xc1");
	put_byte(w, width & VM_SIGNED ? 0xf8 : 0xe8); /* sar or shr */
	put_byte(w, shift);
	push_rax(w);
}

/* A division may fault, and is left to the interpreter. */
static void write_arithmetic(struct writer *w, enum vm_op op)
{
	/* Each works on rax, with rcx. */
	static const char *const operations[VM_LAST_BINARY + 1] = {
	        [VM_ADD] = "\x48\x01\xc8", [VM_SUB] = "\x48\x29\xc8", [VM_MUL] = "\x48\x0f\xaf\xc1",
	        [VM_AND] = "\x48\x21\xc8", [VM_OR] = "\x48\x09\xc8",  [VM_XOR] = "\x48\x31\xc8",
	        [VM_SHL] = "\x48\xd3\xe0", [VM_SHR] = "\x48\xd3\xe8", [VM_SAR] = "\x48\xd3\xf8"};
	static const uint8_t conditions[VM_LAST_BINARY + 1] = {
	        [VM_EQ] = 0x4,  [VM_NE] = 0x5,  [VM_SLT] = 0xc, [VM_SLE] = 0xe, [VM_SGT] = 0xf,
	        [VM_SGE] = 0xd, [VM_ULT] = 0x2, [VM_ULE] = 0x6, [VM_UGT] = 0x7, [VM_UGE] = 0x3};

	pop(w, X86_RCX);
	pop(w, X86_RAX);
	if (operations[op]) {
		buffer_add(w->out, operations[op], strlen(operations[op]));
	} else {
		BYTES(w, "\x48\x39\xc8\x0f"); /* cmp %rcx, %rax; set */
		put_byte(w, 0x90 | conditions[op]);
		BYTES(w, "\xc0\x0f\xb6\xc0"); /* %al; movzbl %al, %eax */
	}
	push_rax(w);
}

static void write_variable(struct writer *w, struct vm_instruction in)
{
	/* By the size, and for a load by whether it is signed. */
	static const unsigned loads[][2] = {[1] = {0x0fb6, WIDE | 0x0fbe},
	                                    [2] = {0x0fb7, WIDE | 0x0fbf},
	                                    [4] = {LOAD, WIDE | 0x63},
	                                    [8] = {WIDE | LOAD, WIDE | LOAD}};
	static const unsigned stores[] = {
	        [1] = STORE_BYTE, [2] = SHORT | STORE, [4] = STORE, [8] = WIDE | STORE};
	unsigned size = VM_WIDTH_SIZE(in.a);
	bool is_load = in.op == VM_LOAD_VARIABLE;

	if (is_load)
		free_rax(w);
	else
		pop(w, X86_RAX);
	put_access(w, WIDE | LOAD, X86_RDX, MACHINE(regions[in.b].bytes));
	put_access(w, is_load ? loads[size][!!(in.a & VM_SIGNED)] : stores[size], X86_RAX,
	           (struct place){X86_RDX, in.c});
	if (in.op != VM_SET_VARIABLE)
		push_rax(w);
}

static void write_probe_field(struct writer *w, size_t offset, uint64_t base)
{
	free_rax(w);
	put_access(w, WIDE | LOAD, X86_RAX, MACHINE(probe));
	put_access(w, LOAD, X86_RAX, (struct place){X86_RAX, offset});
	push_rax(w);
	if (base) {
		push(w, (struct value){CONSTANT, base});
		write_arithmetic(w, VM_OR);
	}
}

/* Where ways meet, every value is in the frame. */
static void write_jump(struct writer *w, struct vm_instruction in)
{
	if (in.op == VM_JUMP_IF_ZERO)
		pop(w, X86_RAX);
	spill_from(w, 0);
	if (in.op == VM_JUMP_IF_ZERO)
		BYTES(w, "\x48\x85\xc0\x0f\x84"); /* test %rax, %rax; jz */
	else
		put_byte(w, 0xe9);
	put_distance(w, w->index - w->clause->first + 1 + in.c);
}

static void write_return(struct writer *w)
{
	BYTES(w, "\x48\x81\xc4"); /* add to rsp */
	put_32(w, frame_size(w));
	BYTES(w, "\x5b\xc3"); /* pop %rbx; ret */
}

static void write_step(struct writer *w, const struct native_step *step)
{
	struct vm_instruction in = step->instruction;

	switch (in.op) {
	case VM_END:
		put_constant(w, X86_RAX, w->index);
		write_return(w);
		break;
	case VM_POP:
		w->height--;
		break;
	case VM_JUMP:
	case VM_JUMP_IF_ZERO:
		write_jump(w, in);
		break;
	case VM_PUSH:
		push(w, (struct value){CONSTANT, (uint64_t)(int64_t)(int32_t)in.c});
		break;
	case VM_PUSH_WIDE:
		push(w, (struct value){CONSTANT,
		                       *(const uint64_t *)vm_program_at(w->clause->program, in.c)});
		break;
	case VM_EXTEND:
		write_extension(w, in.a);
		break;
	case VM_ADD ... VM_MUL:
	case VM_AND ... VM_LAST_BINARY:
		write_arithmetic(w, in.op);
		break;
	case VM_LOAD_VARIABLE:
	case VM_STORE_VARIABLE:
	case VM_SET_VARIABLE:
		write_variable(w, in);
		break;
	case VM_VARIABLE:
	case VM_VARIABLE_AT:
		write_host_variable(w, in);
		break;
	case VM_PROBE_NAME:
		write_probe_field(w, offsetof(struct vm_probe, names[in.a]),
		                  VM_ADDRESS(VM_REGION_PROBES, 0));
		break;
	case VM_PROBE_ID:
		write_probe_field(w, offsetof(struct vm_probe, id), 0);
		break;
	case VM_AGGREGATE:
		call_on_operands(w, MACHINE(routines.aggregate), in.b, step->operands);
		break;
	default:
		interpret(w, step);
	}
}

size_t native_write_clause(const struct native_clause *clause, struct buffer *out)
{
	struct writer writer = {.clause = clause, .out = out, .index = clause->first}, *w = &writer;
	size_t count = clause->steps.count, *starts = mem_array(count + 1, sizeof(*starts));
	size_t entry = out->size;

	BYTES(w, "\x53\x48\x89\xfb\x48\x81\xec"); /* push %rbx; mov %rdi, %rbx; subtract from rsp */
	put_32(w, frame_size(w));
	for (size_t i = 0; i < count; i++, w->index++) {
		const struct native_step *step = &clause->steps.items[i];

		if (step->is_jumped_to) {
			spill_from(w, 0);
			for (w->height = 0; w->height < step->height;)
				push(w, (struct value){.kind = IN_FRAME});
		}
		starts[i] = out->size;
		write_step(w, step);
	}
	starts[count] = out->size;
	put_access(w, LOAD, X86_RAX, (struct place){X86_RSP, 0});
	write_return(w);
	vec_foreach (jump, &w->jumps)
		memcpy(out->data + jump->end - 4,
		       &(uint32_t){(uint32_t)(starts[jump->step] - jump->end)}, 4);
	vec_free(&w->jumps);
	free(starts);
	return entry;
}
