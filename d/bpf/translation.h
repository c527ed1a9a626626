/* The translation of one clause or routine. The machine's stack of values is followed at the time
 * of translating: a constant stays one, the lowest three others are in registers, and the rest are
 * in the worker. A value is named by its depth, from 0 at the bottom. */
#pragma once
#include "d/bpf/private.h"

enum {
	CONTEXT_SLOT = -WORD /* in the frame: the handler's context */
};

struct operand {
	bool is_known;
	uint64_t constant;
};

struct translation {
	const struct kernel_machine *machine;
	const struct vm_program *program;
	struct assembly *code;
	uint32_t index; /* of the instruction */
	struct operand stack[VM_STACK_DEPTH + 1];
	unsigned depth;
	unsigned failed; /* the label for a fault */
	bool can_fault;
	const char *lacking; /* what the script uses that the kernel engine does not have */
};

/* ---- operands.c ---- */

void push_constant(struct translation *t, uint64_t value);
void push_register(struct translation *t, unsigned from);

/* The register that holds a value, which must not be changed. It may have been put in `spare`. */
unsigned operand_in(struct translation *t, unsigned depth, unsigned spare);
void operand_to(struct translation *t, unsigned depth, unsigned to);
void operand_set(struct translation *t, unsigned depth, unsigned from);
unsigned register_for(unsigned depth); /* the best in which to make the value for that depth */

/* Emits `to = to OPERATION value`. */
void operand_apply(struct translation *t, unsigned operation, unsigned to, unsigned depth);
void extend(struct translation *t, unsigned value, unsigned width);

/* Takes `count` values as the arguments that follow the worker. */
void pop_arguments(struct translation *t, unsigned count);
void call_fallible(struct translation *t, const char *routine); /* with the worker */
void require_whole_stack(struct translation *t, int place);     /* in the worker; or else faults */
void emit_fault(struct translation *t, enum vm_fault fault, unsigned value);

/* ---- variables.c ---- */

/* Returns a register, WORKER or R5, and sets the distance from it. */
unsigned temporary_place(struct translation *t, uint32_t temporary, int *distance);
void translate_access(struct translation *t, const struct vm_instruction *in);
void translate_variable(struct translation *t, const struct vm_instruction *in);

/* ---- tuples.c and calls.c ---- */

void translate_key(struct translation *t, const struct vm_instruction *in);
void translate_aggregate(struct translation *t, const struct vm_instruction *in);
void translate_record(struct translation *t, const struct vm_instruction *in);
void translate_call(struct translation *t, const struct vm_instruction *in);
