#include "d/bpf/translation.h"

enum {
	IN_REGISTERS = LAST_KEPT - FIRST_KEPT + 1
};

static int slot_of(unsigned depth)
{
	return WORKER_OFFSET(stack) + (int)(depth - IN_REGISTERS) * WORD;
}

unsigned register_for(unsigned depth)
{
	return depth < IN_REGISTERS ? FIRST_KEPT + depth : R0;
}

void operand_set(struct translation *t, unsigned depth, unsigned from)
{
	t->stack[depth].is_known = false;
	if (depth >= IN_REGISTERS)
		assembly_store(t->code, WORD, WORKER, slot_of(depth), from);
	else if (from != FIRST_KEPT + depth)
		assembly_compute(t->code, BPF_MOV, FIRST_KEPT + depth, from);
}

void push_constant(struct translation *t, uint64_t value)
{
	t->stack[t->depth++] = (struct operand){true, value};
}

void push_register(struct translation *t, unsigned from)
{
	operand_set(t, t->depth++, from);
}

unsigned operand_in(struct translation *t, unsigned depth, unsigned spare)
{
	if (t->stack[depth].is_known)
		assembly_constant(t->code, spare, t->stack[depth].constant);
	else if (depth >= IN_REGISTERS)
		assembly_load(t->code, WORD, spare, WORKER, slot_of(depth));
	else
		return FIRST_KEPT + depth;
	return spare;
}

void operand_to(struct translation *t, unsigned depth, unsigned to)
{
	unsigned from = operand_in(t, depth, to);

	if (from != to)
		assembly_compute(t->code, BPF_MOV, to, from);
}

void operand_apply(struct translation *t, unsigned operation, unsigned to, unsigned depth)
{
	const struct operand *operand = &t->stack[depth];

	if (operand->is_known && operand->constant <= INT32_MAX)
		assembly_compute_constant(t->code, operation, to, (int32_t)operand->constant);
	else
		assembly_compute(t->code, operation, to, operand_in(t, depth, R4));
}

void extend(struct translation *t, unsigned value, unsigned width)
{
	int shift = 64 - 8 * (int)VM_WIDTH_SIZE(width);

	if (!shift)
		return;
	assembly_compute_constant(t->code, BPF_LSH, value, shift);
	assembly_compute_constant(t->code, width & VM_SIGNED ? BPF_ARSH : BPF_RSH, value, shift);
}

void pop_arguments(struct translation *t, unsigned count)
{
	t->depth -= count;
	for (unsigned i = 0; i < count; i++)
		operand_to(t, t->depth + i, R2 + i);
}

void call_fallible(struct translation *t, const char *routine)
{
	SET_CONSTANT(t->code, fault_instruction, t->index);
	call_with_worker(t->code, routine);
	GET(t->code, R1, fault);
	assembly_jump_if_constant(t->code, R1, BPF_JNE, 0, t->failed);
	t->can_fault = true;
}

void require_whole_stack(struct translation *t, int place)
{
	GET(t->code, R2, offset);
	assembly_compute_constant(t->code, BPF_ADD, R2, place);
	call_fallible(t, "require_whole_stack");
}

/* What follows must have a label, since the verifier refuses code that cannot be reached. */
void emit_fault(struct translation *t, enum vm_fault fault, unsigned value)
{
	SET(t->code, fault_value, value);
	SET_CONSTANT(t->code, fault, KERNEL_FAULTED | fault);
	SET_CONSTANT(t->code, fault_instruction, t->index);
	assembly_jump(t->code, t->failed);
	t->can_fault = true;
}
