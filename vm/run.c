/* The interpreter, and the firing of a probe. */
#include "vm/machine.h"

static inline uint64_t divide(enum vm_op op, uint64_t left, uint64_t right)
{
	if (op == VM_UDIV)
		return left / right;
	if (op == VM_UREM)
		return left % right;
	/* Dividing the least integer by -1 overflows, and a processor may trap on that. */
	if (right == UINT64_MAX)
		return op == VM_SDIV ? -left : 0;
	return (uint64_t)(op == VM_SDIV ? (int64_t)left / (int64_t)right
	                                : (int64_t)left % (int64_t)right);
}

static inline bool compare(enum vm_op op, uint64_t left, uint64_t right)
{
	if (op >= VM_SLT && op <= VM_SGE) {
		left ^= UINT64_C(1) << 63;
		right ^= UINT64_C(1) << 63;
		op += VM_ULT - VM_SLT;
	}
	switch (op) {
	case VM_EQ:
		return left == right;
	case VM_NE:
		return left != right;
	case VM_ULT:
		return left < right;
	case VM_ULE:
		return left <= right;
	case VM_UGT:
		return left > right;
	default:
		return left >= right;
	}
}

uint64_t vm_arithmetic(enum vm_op op, uint64_t left, uint64_t right)
{
	switch (op) {
	case VM_ADD:
		return left + right;
	case VM_SUB:
		return left - right;
	case VM_MUL:
		return left * right;
	case VM_AND:
		return left & right;
	case VM_OR:
		return left | right;
	case VM_XOR:
		return left ^ right;
	case VM_SHL:
		return left << (right & 63);
	case VM_SHR:
		return left >> (right & 63);
	case VM_SAR:
		return (uint64_t)((int64_t)left >> (right & 63));
	default:
		return vm_is_division(op) ? divide(op, left, right) : compare(op, left, right);
	}
}

static inline uint64_t load(const uint8_t *place, unsigned width)
{
	uint64_t value = 0;

	if (likely(VM_WIDTH_SIZE(width) == 8))
		return *(const vm_word *)place;
	vm_move(&value, place, VM_WIDTH_SIZE(width));
	return vm_extend(value, width);
}

static inline void store(uint8_t *place, unsigned width, uint64_t value)
{
	if (likely(VM_WIDTH_SIZE(width) == 8))
		*(vm_word *)place = value;
	else
		vm_move(place, &value, VM_WIDTH_SIZE(width));
}

static bool load_at(struct vm_machine *vm, unsigned width, uint64_t *top)
{
	uint64_t value = 0;

	if (!vm_read(vm, *top, &value, VM_WIDTH_SIZE(width)))
		return false;
	*top = vm_extend(value, width);
	return true;
}

static bool store_at(struct vm_machine *vm, unsigned width, uint64_t value, uint64_t address)
{
	uint8_t *place = vm_writable(vm, address, VM_WIDTH_SIZE(width));

	if (place)
		store(place, width, value);
	return place != NULL;
}

/* Replaces the index at *top with the variable's value. */
static inline bool read_variable(struct vm_machine *vm, enum vm_variable variable, uint64_t *top)
{
	struct vm_context *context = vm->context;
	unsigned clock = variable - VM_TIMESTAMP;
	uint64_t index = *top;

	if (clock < VM_CLOCKS && vm->clocks_read & 1U << clock) {
		*top = vm->clocks[clock];
		return true;
	}
	if (variable == VM_ARGUMENT && index < vm->given_count) {
		*top = vm->given[index];
		return true;
	}
	if (variable == VM_ARGUMENT && vm->error_arguments) {
		*top = index < VM_ERROR_ARGUMENTS ? vm->error_arguments[index] : 0;
		return true;
	}
	if (!context->host.variable(context, variable, index, top))
		return variable == VM_REGISTER ? vm_fail(vm, VM_FAULT_OPERATION, index)
		                               : vm_fail(vm, VM_FAULT_ADDRESS, *top);
	if (clock < VM_CLOCKS) {
		vm->clocks_read |= 1U << clock;
		vm->clocks[clock] = *top;
	}
	return true;
}

static bool call(struct vm_machine *vm, const struct vm_instruction *instruction, uint64_t *first)
{
	struct vm_call call = {instruction->a, first, instruction->b,
	                       (char *)vm_temporary(vm, instruction->c),
	                       VM_ADDRESS(VM_REGION_TEMPORARY, instruction->c)};
	bool done =
	        call.subroutine >= VM_STRLEN ? vm_call_on_string(vm, &call) : vm_call(vm, &call);

	*first = call.result;
	return done;
}

static const struct vm_array *array_of(const struct vm_machine *vm,
                                       const struct vm_instruction *instruction)
{
	return (const struct vm_array *)vm_program_at(vm->program, vm->program->arrays) +
	       instruction->b;
}

/* The instructions that take a tuple. Returns the new top of the stack, or NULL. */
static uint64_t *run_on_tuple(struct vm_machine *vm, const struct vm_instruction *instruction,
                              uint64_t *top)
{
	const struct vm_program *program = vm->program;
	const struct vm_tuple *tuple;

	if (instruction->op == VM_AGGREGATE) {
		tuple = vm_program_at(program, vm->aggregations[instruction->b].tuple);
		top -= tuple->count + 1;
		return vm_aggregate(vm, instruction->b, top, tuple->count + 2) ? top : NULL;
	}
	if (instruction->op == VM_KEY) {
		const struct vm_array *array = array_of(vm, instruction);

		tuple = vm_program_at(program, array->tuple);
		top = top + 1 - tuple->count;
		return vm_array_key(vm, array, top, instruction->c, top) ? top : NULL;
	}
	tuple = vm_program_at(program, instruction->c);
	top = top + 1 - tuple->count;
	return vm_record_action(vm, instruction->b, tuple, top) ? top : NULL;
}

/* These instructions are slow anyway, so they are kept out of the interpreter's main switch. */
static uint64_t *run_slow(struct vm_machine *vm, const struct vm_instruction *in, uint64_t *top)
{
	bool done = true;

	switch (in->op) {
	case VM_LOAD:
		done = load_at(vm, in->a, top);
		break;
	case VM_STORE:
		top--;
		done = store_at(vm, in->a, top[0], top[1]);
		break;
	case VM_UPDATE:
		top--;
		done = vm_update(vm, in, top[1], top);
		break;
	case VM_BOUND:
		done = *top < in->c || vm_fail(vm, VM_FAULT_INDEX, *top);
		break;
	case VM_COPY:
		top--;
		done = vm_copy(vm, top[0], top[1], in->c);
		top[0] = top[1];
		break;
	case VM_LOAD_STRING:
		done = vm_load_string(vm, in->a, top);
		break;
	case VM_STORE_STRING:
		top--;
		done = vm_store_string(vm, in, top[0], top[1]);
		break;
	case VM_COMPARE:
		top--;
		done = vm_compare_strings(vm, top[0], top[1], in->a, top);
		break;
	case VM_ELEMENT:
		*top = vm_array_element(vm, array_of(vm, in), *top, in->a);
		break;
	case VM_DELETE:
		vm_array_delete(vm, array_of(vm, in), *top);
		break;
	case VM_CALL:
		top = top + 1 - in->b;
		done = call(vm, in, top);
		break;
	default:
		top--;
		if (vm_is_division(in->op) && !top[1])
			done = vm_fail(vm, VM_FAULT_DIVISION, 0);
		else
			top[0] = vm_arithmetic(in->op, top[0], top[1]);
	}
	return done ? top : NULL;
}

static bool step(struct vm_machine *vm, uint32_t index, uint64_t *end)
{
	const struct vm_instruction *in = &vm->code[index];

	return in->op == VM_KEY || in->op == VM_RECORD ? run_on_tuple(vm, in, end - 1)
	                                               : run_slow(vm, in, end - 1);
}

/* The compiler has bounded the stack, and checked the places of variables. Returns the
 * instruction that it stopped at: a VM_END, or one that faulted. */
static __attribute__((noinline)) const struct vm_instruction *
interpret(struct vm_machine *vm, const struct vm_instruction *in)
{
	uint64_t stack[VM_STACK_DEPTH + 1], *top = stack;

	__asm__("" : "=m"(stack)); /* Tells clang-tidy that nothing unset is popped. */
	for (;; in++) {
		switch (in->op) {
		case VM_END:
			return in;
		case VM_POP:
			top--;
			break;
		case VM_JUMP:
			in += in->c;
			break;
		case VM_JUMP_IF_ZERO:
			if (!*top--)
				in += in->c;
			break;
		case VM_PUSH:
			*++top = (uint64_t)(int64_t)(int32_t)in->c;
			break;
		case VM_PUSH_WIDE:
			*++top = *(const uint64_t *)vm_program_at(vm->program, in->c);
			break;
		case VM_EXTEND:
			*top = vm_extend(*top, in->a);
			break;
		case VM_ADD:
			top--;
			top[0] += top[1];
			break;
		case VM_SUB:
			top--;
			top[0] -= top[1];
			break;
		case VM_LOAD_VARIABLE:
			*++top = load(vm->regions[in->b].bytes + in->c, in->a);
			break;
		case VM_STORE_VARIABLE:
			store(vm->regions[in->b].bytes + in->c, in->a, *top);
			break;
		case VM_SET_VARIABLE:
			store(vm->regions[in->b].bytes + in->c, in->a, *top--);
			break;
		case VM_VARIABLE_AT:
			*++top = in->c;
			__attribute__((fallthrough));
		case VM_VARIABLE:
			if (!read_variable(vm, in->a, top))
				return in;
			break;
		case VM_PROBE_NAME:
			*++top = VM_ADDRESS(VM_REGION_PROBES, vm->probe->names[in->a]);
			break;
		case VM_PROBE_ID:
			*++top = vm->probe->id;
			break;
		case VM_KEY:
		case VM_AGGREGATE:
		case VM_RECORD:
			top = run_on_tuple(vm, in, top);
			if (!top)
				return in;
			break;
		default:
			top = run_slow(vm, in, top);
			if (!top)
				return in;
		}
	}
}

static inline const struct vm_instruction *execute(struct vm_machine *vm, uint32_t clause)
{
	uint32_t entry = vm->native ? vm->native->entries[clause] : 0;

	if (likely(entry))
		return vm->code + ((vm_native_clause *)((uintptr_t)vm->native + entry))(vm);
	const uint32_t *starts = vm_program_at(vm->program, vm->program->clauses);

	return interpret(vm, vm->code + starts[clause]);
}

/* Returns false after a fault, which undoes the clause's record and its exit(). */
static __attribute__((noinline)) bool finish_clause(struct vm_machine *vm, uint32_t index,
                                                    const struct vm_instruction *last)
{
	if (last->op != VM_END) {
		if (vm->fault == VM_FAULT_NONE)
			return true;
		vm->fault_instruction = (uint64_t)(last - vm->code);
		vm_record_fault(vm, index);
		return false;
	}
	if (vm->record_size)
		vm_record_finish(vm, index);
	if (vm->exiting) {
		struct vm_shared *shared = vm->context->shared;

		VM_WRITE(shared->exit_status, vm->exit_status);
		VM_WRITE(shared->exited, 1);
		VM_WRITE(shared->phase, VM_STOPPED);
	}
	return true;
}

static inline __attribute__((always_inline)) bool run_clause(struct vm_machine *vm, uint32_t index)
{
	vm->regions[VM_REGION_SCRATCH].size = 0;
	vm->record_size = 0;
	vm->speculating = vm->exiting = false;
	const struct vm_instruction *last = execute(vm, index);

	return likely(last->op == VM_END && !vm->record_size && !vm->exiting) ||
	       finish_clause(vm, index, last);
}

/* Sets the current probe, and returns how many clauses it has. */
static inline uint32_t enter_probe(struct vm_machine *vm, uint32_t offset)
{
	const struct vm_span *probes = &vm->regions[VM_REGION_PROBES];

	if (unlikely(offset % 4 || offset + sizeof(struct vm_probe) > probes->size))
		return 0;
	vm->probe = (const struct vm_probe *)(probes->bytes + offset);
	uint32_t count = VM_READ(vm->probe->clause_count);

	return likely(count <= vm->clause_count &&
	              offset + sizeof(struct vm_probe) + (uint64_t)count * 4 <= probes->size)
	               ? count
	               : 0;
}

static bool may_run(const struct vm_machine *vm, uint32_t clause)
{
	return clause < vm->clause_count && VM_READ(*vm->shared_phase) == vm->phase;
}

/* A fault in one of ERROR's own clauses is reported, but fires nothing. */
static __attribute__((noinline)) void fire_error(struct vm_machine *vm, uint32_t failed_clause)
{
	const struct vm_probe *failed = vm->probe;
	const uint64_t arguments[VM_ERROR_ARGUMENTS] = {
	        0, failed->id, failed_clause, vm->fault_instruction, vm->fault, vm->fault_value};
	uint32_t count = enter_probe(vm, VM_READ(vm->context->shared->error_probe));
	uint32_t given_count = vm->given_count;

	vm->given_count = 0;
	vm->error_arguments = arguments;
	for (uint32_t i = 0; i < count; i++) {
		uint32_t clause = VM_READ(vm->probe->clauses[i]);

		if (may_run(vm, clause))
			run_clause(vm, clause);
	}
	vm->error_arguments = NULL;
	vm->given_count = given_count;
	vm->probe = failed;
}

void vm_set_thread(struct vm_machine *vm, struct vm_thread *thread)
{
	vm->context->thread = thread;
	vm->regions[VM_REGION_FACTS] = (struct vm_span){(uint8_t *)thread, sizeof(thread->facts)};
	vm->regions[VM_REGION_SELF] =
	        (struct vm_span){(uint8_t *)thread->self, vm->program->self_size};
}

static void set_regions(struct vm_machine *vm)
{
	const struct vm_program *program = vm->program;
	uint8_t *shared = (uint8_t *)vm->context->shared;
	struct vm_span *regions = vm->regions;

	regions[VM_REGION_PROGRAM] = (struct vm_span){(uint8_t *)program, program->size};
	regions[VM_REGION_PROBES] =
	        (struct vm_span){shared + program->probes, program->probes_size};
	regions[VM_REGION_GLOBAL] =
	        (struct vm_span){shared + program->globals, program->globals_size};
	regions[VM_REGION_ELEMENTS] =
	        (struct vm_span){shared + program->elements, program->elements_size};
	regions[VM_REGION_THIS] =
	        (struct vm_span){vm_worker_at(vm, program->locals), program->locals_size};
	regions[VM_REGION_TEMPORARY] =
	        (struct vm_span){vm_worker_at(vm, program->temporaries), program->temporaries_size};
	regions[VM_REGION_SCRATCH].bytes = vm_worker_at(vm, program->scratch);
	regions[VM_REGION_COPIED].bytes = vm_worker_at(vm, program->copied);
	vm_set_thread(vm, vm->context->thread);
}

void vm_prepare(struct vm_machine *vm, struct vm_context *context, const struct vm_native *native)
{
	const struct vm_program *program = context->program;

	vm->context = context;
	vm->program = program;
	vm->worker = context->buffers.worker;
	vm->code = vm_program_at(program, program->code);
	vm->aggregations = vm_program_at(program, program->aggregations);
	for (uint32_t i = 0; i < ARRAY_SIZE(vm->tables); i++)
		vm->tables[i] = vm_table(program, &context->buffers, i);
	vm->table_size = context->buffers.table_size;
	vm->last_head = vm_table_heads(vm->table_size) - 1;
	vm->clause_count = program->clause_count;
	for (size_t i = 0; i < ARRAY_SIZE(vm->shortcuts); i++)
		vm->shortcuts[i] = (struct vm_shortcut){0};
	vm->shared_phase = &context->shared->phase;
	vm->phase = context->phase;
	vm->given_count = 0;
	vm->native = native;
	vm->routines.variable = read_variable;
	vm->routines.aggregate = vm_aggregate;
	vm->routines.step = step;
	vm->error_arguments = NULL;
	set_regions(vm);
}

void vm_fire_prepared(struct vm_machine *vm, uint32_t probe, uint64_t timestamp)
{
	vm->clocks_read = timestamp != 0;
	vm->clocks[0] = timestamp;
	vm->has_token = false;
	vm->regions[VM_REGION_COPIED].size = 0;
	if (unlikely(vm->regions[VM_REGION_THIS].size))
		vm_zero(vm->regions[VM_REGION_THIS].bytes, vm->regions[VM_REGION_THIS].size);
	uint32_t count = enter_probe(vm, probe);

	for (uint32_t i = 0; i < count; i++) {
		uint32_t clause = VM_READ(vm->probe->clauses[i]);

		if (likely(may_run(vm, clause)) && unlikely(!run_clause(vm, clause)))
			fire_error(vm, clause);
	}
}

void vm_fire(struct vm_context *context, uint32_t probe)
{
	struct vm_machine vm;

	vm_prepare(&vm, context, NULL);
	vm_fire_prepared(&vm, probe, 0);
}
