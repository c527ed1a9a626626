/* Translates clauses and the places' routines into BPF functions. A clause's returns the fault for
 * which ERROR is to fire, or 0. A routine's returns the key that it fires with, or -1. */
#include <stdio.h>

#include "base/error.h"
#include "base/mem.h"
#include "d/bpf/translation.h"
#include "vm/vm.h"

enum {
	/* A program can have 256 functions, so in a long script several clauses share one. */
	FUNCTIONS_MAX = 64,
	FUNCTION_SIZE_MAX = INT16_MAX, /* as far as BPF can jump */
};

/* An instruction that is jumped to. */
struct target {
	bool is_set;
	bool takes_value; /* it follows a ?:, whose arms leave their value in the same place */
	unsigned label, depth;
};

/* ---- Jumps ---- */

static unsigned aim(struct translation *t, struct target *target)
{
	if (!target->is_set)
		*target = (struct target){true, false, assembly_label(t->code), t->depth};
	return target->label;
}

static void settle_top(struct translation *t)
{
	unsigned top = t->depth - 1;

	if (t->stack[top].is_known)
		operand_set(t, top, operand_in(t, top, register_for(top)));
}

/* `here` is this instruction's target. The other arm of the choice starts just after it. */
static void jump(struct translation *t, const struct vm_instruction *in, struct target *here)
{
	struct target *end = here + 1 + in->c;
	unsigned label = aim(t, end);

	if (t->depth > here[1].depth) {
		end->takes_value = true;
		settle_top(t);
	}
	assembly_jump(t->code, label);
	t->depth = here[1].depth;
}

static void arrive(struct translation *t, const struct target *target)
{
	if (target->takes_value)
		settle_top(t);
	assembly_place(t->code, target->label);
}

/* ---- Operators ---- */

static void jump_on_comparison(struct translation *t, enum vm_op op, bool holds, unsigned label)
{
	static const uint8_t conditions[][2] = {{BPF_JNE, BPF_JEQ},   {BPF_JEQ, BPF_JNE},
	                                        {BPF_JSGE, BPF_JSLT}, {BPF_JSGT, BPF_JSLE},
	                                        {BPF_JSLE, BPF_JSGT}, {BPF_JSLT, BPF_JSGE},
	                                        {BPF_JGE, BPF_JLT},   {BPF_JGT, BPF_JLE},
	                                        {BPF_JLE, BPF_JGT},   {BPF_JLT, BPF_JGE}};
	unsigned condition = conditions[op - VM_EQ][holds], left = operand_in(t, t->depth, R1);
	const struct operand *right = &t->stack[t->depth + 1];

	if (right->is_known && right->constant <= INT32_MAX)
		assembly_jump_if_constant(t->code, left, condition, (int32_t)right->constant,
		                          label);
	else
		assembly_jump_if(t->code, left, condition, operand_in(t, t->depth + 1, R2), label);
}

static void compare(struct translation *t, enum vm_op op)
{
	unsigned done = assembly_label(t->code);

	assembly_constant(t->code, R0, 1);
	jump_on_comparison(t, op, true, done);
	assembly_constant(t->code, R0, 0);
	assembly_place(t->code, done);
	push_register(t, R0);
}

static void check_divisor(struct translation *t, unsigned depth)
{
	if (t->stack[depth].is_known && t->stack[depth].constant)
		return;
	unsigned divisor = operand_in(t, depth, R1), fine = assembly_label(t->code);

	assembly_jump_if_constant(t->code, divisor, BPF_JNE, 0, fine);
	emit_fault(t, VM_FAULT_DIVISION, divisor);
	assembly_place(t->code, fine);
}

static void compute(struct translation *t, enum vm_op op)
{
	static const uint8_t operations[] = {
	        [VM_ADD] = BPF_ADD,  [VM_SUB] = BPF_SUB, [VM_MUL] = BPF_MUL, [VM_UDIV] = BPF_DIV,
	        [VM_UREM] = BPF_MOD, [VM_AND] = BPF_AND, [VM_OR] = BPF_OR,   [VM_XOR] = BPF_XOR,
	        [VM_SHL] = BPF_LSH,  [VM_SHR] = BPF_RSH, [VM_SAR] = BPF_ARSH};
	unsigned right = t->depth + 1, result = register_for(t->depth);

	if (vm_is_division(op))
		check_divisor(t, right);
	if (op == VM_SDIV || op == VM_SREM) {
		operand_to(t, t->depth, R1);
		operand_to(t, right, R2);
		assembly_constant(t->code, R3, op == VM_SREM);
		assembly_call(t->code, "divide");
		push_register(t, R0);
		return;
	}
	operand_to(t, t->depth, result);
	if (op >= VM_SHL && !t->stack[right].is_known) {
		operand_to(t, right, R1);
		assembly_compute_constant(t->code, BPF_AND, R1, 63);
		assembly_compute(t->code, operations[op], result, R1);
	} else {
		t->stack[right].constant &= op >= VM_SHL ? 63 : UINT64_MAX;
		operand_apply(t, operations[op], result, right);
	}
	push_register(t, result);
}

static void check_bound(struct translation *t, uint32_t bound)
{
	unsigned index = operand_in(t, t->depth - 1, R1), fine = assembly_label(t->code);

	assembly_constant(t->code, R2, bound);
	assembly_jump_if(t->code, index, BPF_JLT, R2, fine);
	emit_fault(t, VM_FAULT_INDEX, index);
	assembly_place(t->code, fine);
}

/* ---- Instructions ---- */

/* The routine takes `count` values, and then the two constants. */
static void call_routine(struct translation *t, const char *routine, unsigned count, uint32_t first,
                         uint32_t second)
{
	pop_arguments(t, count);
	assembly_constant(t->code, R2 + count, first);
	assembly_constant(t->code, R3 + count, second);
	call_fallible(t, routine);
	push_register(t, R0);
}

static void use_element(struct translation *t, const char *routine, uint32_t array)
{
	pop_arguments(t, 1);
	assembly_constant(t->code, R3, array);
	call_with_worker(t->code, routine);
	push_register(t, R0);
}

static void read_probe(struct translation *t, unsigned member)
{
	GET(t->code, R1, probe);
	assembly_compute_constant(t->code, BPF_ADD, R1, (int32_t)t->program->probes);
	point_at(t->machine, t->code, R2, R1);
	assembly_load(t->code, sizeof(uint32_t), R0, R2, (int)member);
}

static void push_wide(struct translation *t, uint64_t value)
{
	if (VM_REGION_OF(value) == VM_REGION_FACTS)
		call_with_worker(t->code, "read_execname");
	push_constant(t, value);
}

static void translate_plain(struct translation *t, const struct vm_instruction *in)
{
	unsigned top = t->depth - 1;

	switch (in->op) {
	case VM_POP:
		t->depth--;
		break;
	case VM_PUSH:
		push_constant(t, (uint64_t)(int64_t)(int32_t)in->c);
		break;
	case VM_PUSH_WIDE:
		push_wide(t, *(const uint64_t *)vm_program_at(t->program, in->c));
		break;
	case VM_EXTEND:
		operand_to(t, top, register_for(top));
		extend(t, register_for(top), in->a);
		operand_set(t, top, register_for(top));
		break;
	case VM_BOUND:
		check_bound(t, in->c);
		break;
	case VM_COPY:
		call_routine(t, "copy", 2, in->c, 0);
		break;
	case VM_LOAD_STRING:
		call_routine(t, "load_string", 1, in->a, 0);
		break;
	case VM_STORE_STRING:
		call_routine(t, "store_string", 2, in->a, in->c);
		break;
	case VM_COMPARE:
		call_routine(t, "compare_strings", 2, in->a, 0);
		break;
	case VM_VARIABLE:
	case VM_VARIABLE_AT:
		translate_variable(t, in);
		break;
	case VM_PROBE_NAME:
		read_probe(t, offsetof(struct vm_probe, names) + sizeof(uint32_t) * in->a);
		assembly_constant(t->code, R1, VM_ADDRESS(VM_REGION_PROBES, 0));
		assembly_compute(t->code, BPF_OR, R0, R1);
		push_register(t, R0);
		break;
	case VM_PROBE_ID:
		read_probe(t, offsetof(struct vm_probe, id));
		push_register(t, R0);
		break;
	case VM_KEY:
		translate_key(t, in);
		break;
	case VM_ELEMENT:
		use_element(t, in->a ? "make_element" : "find_element", in->b);
		break;
	case VM_DELETE:
		use_element(t, "delete_element", in->b);
		break;
	case VM_AGGREGATE:
		translate_aggregate(t, in);
		break;
	case VM_RECORD:
		translate_record(t, in);
		break;
	case VM_CALL:
		translate_call(t, in);
		break;
	default:
		translate_access(t, in);
	}
}

/* Returns how many instructions it has translated: a comparison takes the jump after it along. */
static uint32_t translate(struct translation *t, const struct vm_instruction *in,
                          struct target *here)
{
	if (in->op == VM_JUMP) {
		jump(t, in, here);
	} else if (in->op == VM_JUMP_IF_ZERO) {
		unsigned test = operand_in(t, --t->depth, R0);

		assembly_jump_if_constant(t->code, test, BPF_JEQ, 0, aim(t, here + 1 + in->c));
	} else if (in->op >= VM_ADD && in->op <= VM_LAST_BINARY) {
		t->depth -= 2;
		if (in->op >= VM_EQ && in[1].op == VM_JUMP_IF_ZERO && !here[1].is_set) {
			jump_on_comparison(t, in->op, false, aim(t, here + 2 + in[1].c));
			return 2;
		}
		(in->op >= VM_EQ ? compare : compute)(t, in->op);
	} else {
		translate_plain(t, in);
	}
	return 1;
}

static void translate_body(struct translation *t, uint32_t first)
{
	const struct vm_instruction *code = vm_program_at(t->program, t->program->code);
	uint32_t end = first;

	while (code[end].op != VM_END)
		end++;
	struct target *targets = mem_array(end - first + 1, sizeof(*targets));

	for (t->index = first;;
	     t->index += translate(t, &code[t->index], &targets[t->index - first])) {
		if (targets[t->index - first].is_set)
			arrive(t, &targets[t->index - first]);
		if (t->index == end)
			break;
	}
	free(targets);
}

/* ---- Clauses and routines ---- */

static void begin(struct translation *t, unsigned uses)
{
	struct assembly *code = t->code;

	t->failed = assembly_label(code);
	if (t->program->scratch_size)
		SET_CONSTANT(code, regions[VM_REGION_SCRATCH].size, 0);
	if (uses & USES_EXIT)
		SET_CONSTANT(code, is_exiting, false);
	if (uses & USES_SPECULATE)
		SET_CONSTANT(code, speculation, 0);
	if (uses & USES_RECORDS) {
		GET(code, R1, offset);
		assembly_compute_constant(code, BPF_ADD, R1,
		                          WORKER_OFFSET(common) + (int32_t)t->program->record +
		                                  (int32_t)sizeof(struct vm_record));
		SET(code, record_end, R1);
	}
}

static void carry_out_exit(struct translation *t)
{
	struct assembly *code = t->code;
	unsigned stays = assembly_label(code);

	GET(code, R1, is_exiting);
	assembly_jump_if_constant(code, R1, BPF_JEQ, 0, stays);
	assembly_map_value(code, R2, t->machine->memory_fd, 0);
	GET(code, R1, exit_status);
	assembly_store(code, sizeof(uint32_t), R2, offsetof(struct vm_shared, exit_status), R1);
	assembly_store_constant(code, sizeof(uint32_t), R2, offsetof(struct vm_shared, phase),
	                        VM_STOPPED);
	assembly_store_constant(code, sizeof(uint32_t), R2, offsetof(struct vm_shared, exited), 1);
	assembly_place(code, stays);
}

static void translate_clause(struct translation *t, const struct unit *unit, uint32_t index)
{
	struct assembly *code = t->code;
	unsigned uses = unit->usage.uses;

	begin(t, uses);
	translate_body(t, unit->first);
	if (uses & USES_RECORDS) {
		assembly_constant(code, R2, index);
		call_with_worker(code, uses & USES_SPECULATE ? "finish_speculative_record"
		                                             : "finish_record");
	}
	if (uses & USES_EXIT)
		carry_out_exit(t);
	assembly_constant(code, R0, 0);
	assembly_exit(code);
	if (!t->can_fault)
		return;
	assembly_place(code, t->failed);
	assembly_constant(code, R2, index);
	call_with_worker(code, "finish_fault");
	assembly_exit(code);
}

static void translate_routine(struct translation *t, const struct unit *unit)
{
	struct assembly *code = t->code;

	begin(t, unit->usage.uses);
	SET_CONSTANT(code, key, -1);
	translate_body(t, unit->first);
	GET(code, R0, key);
	assembly_exit(code);
	if (!t->can_fault)
		return;
	assembly_place(code, t->failed);
	SET_CONSTANT(code, fault, 0);
	assembly_constant(code, R0, UINT64_MAX);
	assembly_exit(code);
}

/* ---- Functions ---- */

struct function {
	struct assembly code;
	char name[sizeof(((struct unit *)0)->name)];
	bool has_context;
	size_t units;
};

static void open_function(const struct kernel_machine *machine, struct function *function,
                          const char *kind, size_t number, bool has_context)
{
	*function = (struct function){.has_context = has_context};
	snprintf(function->name, sizeof(function->name), "%s %u", kind, (unsigned)number);
	point_at(machine, &function->code, WORKER, R1);
	if (has_context)
		assembly_store(&function->code, WORD, FRAME, CONTEXT_SLOT, R3);
}

/* Whoever has added to it has seen to it that its jumps are short enough. */
static void close_function(struct kernel_machine *machine, struct function *function)
{
	assembly_finish(&function->code);
	kernel_library_define(machine->library, function->name,
	                      function->has_context ? "like_clause_with_context" : "like_clauses",
	                      &function->code);
	function->units = 0;
}

/* `which` is a clause's index, or -1 for a routine. Returns what the kernel engine lacks, or NULL.
 */
static const char *add_unit(const struct kernel_machine *machine, struct function *function,
                            struct unit *unit, int64_t which)
{
	struct translation *t = mem_zalloc(sizeof(*t));
	size_t start = function->code.instructions.count;

	t->machine = machine;
	t->program = machine->program;
	t->code = &function->code;
	if (which < 0)
		translate_routine(t, unit);
	else
		translate_clause(t, unit, (uint32_t)which);
	const char *lacking = t->lacking;

	memcpy(unit->name, function->name, sizeof(unit->name));
	unit->can_fault = t->can_fault;
	unit->size = function->code.instructions.count - start;
	function->units++;
	free(t);
	return lacking;
}

/* Each clause of a function but the last starts by asking whether it is the one that is meant. */
static bool add_clause(struct kernel_machine *machine, struct function *function, uint32_t index,
                       bool is_last, struct error *err)
{
	struct unit *unit = &machine->clauses[index];

	if (!function->units)
		open_function(machine, function, "clause", index, unit->usage.uses & USES_CONTEXT);
	unsigned next = assembly_label(&function->code);

	if (!is_last)
		assembly_jump_if_constant(&function->code, R2, BPF_JNE, (int32_t)index, next);
	const char *lacking = add_unit(machine, function, unit, index);

	assembly_place(&function->code, next);
	if (is_last)
		close_function(machine, function);
	if (lacking)
		return machine_refuse_feature(machine, index, lacking, err);
	return unit->size < FUNCTION_SIZE_MAX || machine_refuse_size(machine, index, err);
}

bool clauses_translate(struct kernel_machine *machine, struct error *err)
{
	uint32_t count = machine->program->clause_count, left = 0;
	size_t share = (count + FUNCTIONS_MAX - 1) / FUNCTIONS_MAX;
	struct function shared = {0}, single = {0};
	bool ok = true;

	for (uint32_t i = 0; i < count; i++)
		left += !(machine->clauses[i].usage.uses & USES_CONTEXT);
	for (uint32_t i = 0; ok && i < count; i++) {
		if (machine->clauses[i].usage.uses & USES_CONTEXT)
			ok = add_clause(machine, &single, i, true, err);
		else
			ok = add_clause(machine, &shared, i, !--left || shared.units + 1 == share,
			                err);
	}
	assembly_free(&shared.code);
	for (size_t i = 0; ok && i < machine->script->routines.count; i++) {
		struct unit *unit = &machine->routines[i];

		open_function(machine, &single, "routine", i, unit->usage.uses & USES_CONTEXT);
		if (add_unit(machine, &single, unit, -1) || unit->size >= FUNCTION_SIZE_MAX)
			ok = error_set(err, "a provider's own code cannot be translated to BPF");
		close_function(machine, &single);
	}
	return ok;
}
