/* Turns checked trees into code, and lays out the program and its state. */
#include "base/mem.h"
#include "d/compiler/check.h"

#define CODE_LIMIT (1 << 20)
#define TREE_DEPTH_LIMIT (8 * NESTING_LIMIT)
#define ELEMENTS_LIMIT (256 << 20)
#define RING_LIMIT (256 << 20)
#define COPYING_CLAUSES 8 /* in one firing, this many can each copy in a full scratchsize */
#define STATE_LIMIT (UINT64_C(640) << 20)

static void emit(struct compiler *c, const struct expr *expr, unsigned height, bool wanted);

static size_t put(struct compiler *c, const struct expr *from, struct vm_instruction instruction)
{
	if (c->code.count == CODE_LIMIT)
		fail(c, "D_UNKNOWN", "the script is over the limit of %d instructions", CODE_LIMIT);
	vec_push(&c->code, instruction);
	vec_push(&c->script->lines, from->line);
	return c->code.count - 1;
}

/* Makes an earlier jump lead to the next instruction. */
static void patch_jump(struct compiler *c, size_t jump)
{
	c->code.items[jump].c = (uint32_t)(c->code.count - jump - 1);
}

static void emit_constant(struct compiler *c, const struct expr *expr)
{
	if ((int64_t)expr->value == (int32_t)expr->value)
		put(c, expr, OP(.op = VM_PUSH, .c = (uint32_t)expr->value));
	else
		put(c, expr, OP(.op = VM_PUSH_WIDE, .c = add_constant(c, &expr->value, 8)));
}

/* The room for records is counted here and not during checking, since an inline may repeat an
 * argument that holds an action. */
static void make_room_to_record(struct compiler *c, uint32_t tuple_offset)
{
	const struct vm_tuple *tuple = (const struct vm_tuple *)(c->constants.data + tuple_offset);

	c->current.record_size += 8 + tuple->size;
	if (c->current.record_size > OBJECT_LIMIT)
		fail(c, "D_UNKNOWN", "this clause records over the limit of 16 MB");
}

static void emit_instruction(struct compiler *c, const struct expr *expr, bool wanted)
{
	struct vm_instruction instruction = expr->instruction;

	if (instruction.op == VM_RECORD)
		make_room_to_record(c, instruction.c);
	if (!wanted && instruction.op == VM_STORE_VARIABLE)
		instruction.op = VM_SET_VARIABLE;
	put(c, expr, instruction);
	if (!wanted && instruction.op != VM_SET_VARIABLE)
		put(c, expr, OP(.op = VM_POP));
}

static void emit_choice(struct compiler *c, const struct expr *expr, unsigned height, bool wanted)
{
	emit(c, expr->operands[0], height, true);
	size_t skip = put(c, expr, OP(.op = VM_JUMP_IF_ZERO));

	emit(c, expr->operands[1], height, wanted);
	size_t leave = put(c, expr, OP(.op = VM_JUMP));

	patch_jump(c, skip);
	emit(c, expr->operands[2], height, wanted);
	patch_jump(c, leave);
}

/* `height` values are on the stack before. If the value is wanted, there is one more after. */
static void emit(struct compiler *c, const struct expr *expr, unsigned height, bool wanted)
{
	if (height >= VM_STACK_DEPTH || ++c->depth > TREE_DEPTH_LIMIT)
		fail(c, "D_UNKNOWN",
		     "an expression in this clause is too deep, with over %d values pending; "
		     "keep parts of it in variables",
		     VM_STACK_DEPTH);
	if (++c->visits > 8 * CODE_LIMIT)
		fail(c, "D_UNKNOWN", "with its inlines expanded, the script is too large");
	switch (expr->kind) {
	case EXPR_CONSTANT:
		if (wanted)
			emit_constant(c, expr);
		break;
	case EXPR_CHOICE:
		emit_choice(c, expr, height, wanted);
		break;
	case EXPR_SEQUENCE:
		for (size_t i = 0; i < expr->count; i++)
			emit(c, expr->operands[i], height, wanted && i + 1 == expr->count);
		break;
	case EXPR_INSTRUCTION:
		for (unsigned i = 0; i < expr->count; i++)
			emit(c, expr->operands[i], height + i, true);
		emit_instruction(c, expr, wanted);
	}
	c->depth--;
}

void emit_clause_start(struct compiler *c)
{
	const struct expr *predicate = c->current.predicate;

	c->current.start = (uint32_t)c->code.count;
	if (predicate) {
		emit(c, predicate, 0, true);
		c->current.skip = (uint32_t)put(c, predicate, OP(.op = VM_JUMP_IF_ZERO));
	}
}

void emit_statement(struct compiler *c, const struct expr *statement)
{
	emit(c, statement, 0, false);
}

void emit_end(struct compiler *c)
{
	put(c, nothing(c), OP(.op = VM_END));
	c->layout.temporaries_size =
	        MAX_OF(c->layout.temporaries_size, c->current.temporaries_size);
}

void emit_clause_end(struct compiler *c)
{
	if (c->current.skip)
		patch_jump(c, c->current.skip);
	emit_end(c);
	vec_push(&c->clause_starts, c->current.start);
	c->copying_clauses += c->current.copies;
	c->largest_record = MAX_OF(c->largest_record, c->current.record_size);
}

static uint64_t reserve(uint64_t *used, uint64_t size)
{
	uint64_t offset = ALIGN_UP(*used, 64);

	*used = offset + size;
	return offset;
}

/* The arrays have equal shares of dynvarsize, and at least one bucket each. */
static void lay_out_arrays(struct compiler *c, uint64_t *used)
{
	uint64_t values = 0;

	vec_foreach (array, &c->arrays) {
		uint64_t share = MIN_OF(c->options->dynvarsize, ELEMENTS_LIMIT) / c->arrays.count;
		uint64_t bucket = sizeof(struct vm_bucket) +
		                  VM_BUCKET_CELLS * ((uint64_t)array->key_size + array->value_size);
		uint64_t count = UINT64_C(1) << (63 - __builtin_clzll(share / bucket | 1));

		array->bucket_count = (uint32_t)count;
		array->buckets = reserve(used, count * sizeof(struct vm_bucket));
		array->keys = reserve(used, count * VM_BUCKET_CELLS * array->key_size);
		array->values =
		        (uint32_t)reserve(&values, count * VM_BUCKET_CELLS * array->value_size);
	}
	c->layout.elements = reserve(used, values);
	c->layout.elements_size = (uint32_t)values;
}

static void lay_out_shared(struct compiler *c)
{
	struct vm_program *program = &c->layout;
	uint64_t used = sizeof(struct vm_shared);

	program->globals = reserve(&used, program->globals_size);
	program->probes_size = c->environment->probes_size;
	program->probes = reserve(&used, program->probes_size);
	lay_out_arrays(c, &used);
	program->speculation_count = c->speculates ? (uint32_t)c->options->nspec : 0;
	program->speculation_size = (uint32_t)ALIGN_UP(c->options->specsize, 8);
	program->speculations =
	        reserve(&used, program->speculation_count *
	                               (sizeof(struct vm_speculation) + program->speculation_size));
	program->shared_size = used;
	if (used > STATE_LIMIT)
		fail(c, "D_UNKNOWN",
		     "the variables and speculations are over the limit of 640 MB; lower "
		     "the options dynvarsize, nspec or specsize");
}

static void lay_out_worker(struct compiler *c)
{
	struct vm_program *program = &c->layout;
	uint64_t used = sizeof(struct vm_worker);

	program->spare = program->temporaries_size;
	program->temporaries_size += c->largest_value;
	program->scratch_size =
	        c->uses_scratch ? (uint32_t)ALIGN_UP(c->options->scratchsize, 8) : 0;
	program->copied_size = program->scratch_size * MIN_OF(c->copying_clauses, COPYING_CLAUSES) +
	                       (uint32_t)MIN_OF(c->copied_extra, OBJECT_LIMIT);
	program->locals = (uint32_t)reserve(&used, program->locals_size);
	program->temporaries = (uint32_t)reserve(&used, program->temporaries_size);
	program->key = (uint32_t)reserve(&used, c->largest_key);
	program->record =
	        (uint32_t)reserve(&used, sizeof(struct vm_record) + MAX_OF(c->largest_record, 16));
	program->token = (uint32_t)reserve(&used, program->string_size + 1);
	program->scratch = (uint32_t)reserve(&used, program->scratch_size);
	program->copied = (uint32_t)reserve(&used, program->copied_size);
	program->worker_size = (uint32_t)reserve(&used, 0);
	program->ring_size = (uint32_t)ALIGN_UP(MIN_OF(c->options->bufsize, RING_LIMIT), 64);
	program->table_size =
	        c->aggregations.count ? (uint32_t)ALIGN_UP(c->options->aggsize, 64) : 64;
}

void emit_program(struct compiler *c)
{
	struct vm_program *program = &c->layout;

	program->string_size = (uint32_t)c->options->strsize;
	lay_out_shared(c);
	lay_out_worker(c);
	program->clause_count = (uint32_t)c->clause_starts.count;
	program->aggregation_count = (uint32_t)c->aggregations.count;

	const struct {
		uint32_t *offset;
		const void *items;
		size_t size;
	} parts[] = {
	        {&program->code, c->code.items, c->code.count * vec_item_size(&c->code)},
	        {&program->arrays, c->arrays.items, c->arrays.count * vec_item_size(&c->arrays)},
	        {&program->aggregations, c->aggregations.items,
	         c->aggregations.count * vec_item_size(&c->aggregations)},
	        {&program->clauses, c->clause_starts.items,
	         c->clause_starts.count * sizeof(uint32_t)},
	};
	uint64_t used = c->constants.size;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		*parts[i].offset = (uint32_t)reserve(&used, parts[i].size);
	program->zeroes = (uint32_t)reserve(&used, c->largest_value);
	program->size = (uint32_t)used;
	char *bytes = mem_zalloc(used);

	memcpy(bytes, c->constants.data, c->constants.size);
	memcpy(bytes, program, sizeof(*program));
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (parts[i].size)
			memcpy(bytes + *parts[i].offset, parts[i].items, parts[i].size);
	c->script->program = (struct vm_program *)bytes;
}
