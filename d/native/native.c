/* Finds what is on the stack at each instruction, and has the port write the code. */
#include "d/native/native.h"

#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "d/native/clause.h"

#define UNKNOWN UINT32_MAX

static uint32_t tuple_count(const struct vm_program *program, uint32_t offset)
{
	return ((const struct vm_tuple *)vm_program_at(program, offset))->count;
}

static bool has_plain_width(struct vm_instruction in)
{
	unsigned size = VM_WIDTH_SIZE(in.a);

	return size == 1 || size == 2 || size == 4 || size == 8;
}

static uint32_t count_operands(const struct vm_program *program, struct vm_instruction in)
{
	const struct vm_array *arrays = vm_program_at(program, program->arrays);
	const struct vm_aggregation *aggregations = vm_program_at(program, program->aggregations);

	switch (in.op) {
	case VM_END:
	case VM_JUMP:
	case VM_PUSH:
	case VM_PUSH_WIDE:
	case VM_VARIABLE_AT:
	case VM_PROBE_NAME:
	case VM_PROBE_ID:
		return 0;
	case VM_LOAD_VARIABLE:
		return has_plain_width(in) ? 0 : UNKNOWN;
	case VM_STORE_VARIABLE:
	case VM_SET_VARIABLE:
		return has_plain_width(in) ? 1 : UNKNOWN;
	case VM_POP:
	case VM_JUMP_IF_ZERO:
	case VM_EXTEND:
	case VM_LOAD:
	case VM_BOUND:
	case VM_LOAD_STRING:
	case VM_VARIABLE:
	case VM_ELEMENT:
	case VM_DELETE:
		return 1;
	case VM_ADD ... VM_LAST_BINARY:
	case VM_STORE:
	case VM_UPDATE:
	case VM_COPY:
	case VM_STORE_STRING:
	case VM_COMPARE:
		return 2;
	case VM_KEY:
		return tuple_count(program, arrays[in.b].tuple);
	case VM_AGGREGATE:
		return tuple_count(program, aggregations[in.b].tuple) + 2;
	case VM_RECORD:
		return tuple_count(program, in.c);
	case VM_CALL:
		return in.b;
	default:
		return UNKNOWN;
	}
}

static bool has_result(enum vm_op op)
{
	return op != VM_END && op != VM_POP && op != VM_JUMP && op != VM_JUMP_IF_ZERO &&
	       op != VM_SET_VARIABLE;
}

/* False unless every way into the step leaves the same number of values. */
static bool arrive(struct native_clause *clause, size_t index, uint32_t height)
{
	if (index >= clause->steps.count)
		return false;
	struct native_step *step = &clause->steps.items[index];

	if (step->height == UNKNOWN)
		step->height = height;
	clause->most_values = MAX_OF(clause->most_values, height);
	return step->height == height && height <= VM_STACK_DEPTH;
}

static bool find_heights(struct native_clause *clause)
{
	arrive(clause, 0, 0);
	for (size_t i = 0; i + 1 < clause->steps.count; i++) {
		const struct native_step *step = &clause->steps.items[i];
		struct vm_instruction in = step->instruction;

		if (step->height == UNKNOWN || step->operands > step->height)
			return false;
		uint32_t height = step->height - step->operands + has_result(in.op);

		if (in.op == VM_JUMP || in.op == VM_JUMP_IF_ZERO) {
			if (!arrive(clause, i + 1 + in.c, height))
				return false;
			clause->steps.items[i + 1 + in.c].is_jumped_to = true;
		}
		if (in.op != VM_JUMP && !arrive(clause, i + 1, height))
			return false;
	}
	return true;
}

static bool read_clause(struct native_clause *clause)
{
	const struct vm_program *program = clause->program;
	const struct vm_instruction *in = vm_program_at(program, program->code);

	in += clause->first;
	do {
		if (clause->steps.count == NATIVE_CODE_LIMIT / sizeof(*in))
			return false;
		vec_push(&clause->steps,
		         (struct native_step){.instruction = *in,
		                              .operands = count_operands(program, *in),
		                              .height = UNKNOWN});
	} while (in++->op != VM_END);
	return find_heights(clause);
}

struct vm_native *native_translate(const struct vm_program *program)
{
	const uint32_t *starts = vm_program_at(program, program->clauses);
	size_t head_size = sizeof(struct vm_native) + program->clause_count * sizeof(uint32_t);
	struct vm_native *head = mem_zalloc(head_size);
	struct buffer out = {0};

	buffer_add(&out, head, head_size);
	for (uint32_t i = 0; i < program->clause_count; i++) {
		struct native_clause clause = {.program = program, .first = starts[i]};
		size_t before = out.size;

		if (read_clause(&clause))
			head->entries[i] = (uint32_t)native_write_clause(&clause, &out);
		vec_free(&clause.steps);
		if (out.size - head_size > NATIVE_CODE_LIMIT) {
			head->entries[i] = 0;
			out.size = before;
			break;
		}
	}
	head->size = (uint32_t)out.size;
	memcpy(out.data, head, head_size);
	free(head);
	return (struct vm_native *)buffer_take(&out);
}
