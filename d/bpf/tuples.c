/* Translates the instructions that pack values: into a key, an aggregation or a record. */
#include "d/bpf/translation.h"

/* Integers in a row are stored through R2, and counted only at the end of the row. */
static void pack_word(struct translation *t, int *row, unsigned from)
{
	if (!*row) {
		GET(t->code, R1, packed);
		point_at(t->machine, t->code, R2, R1);
	}
	assembly_store(t->code, WORD, R2, *row, from);
	*row += WORD;
}

static void end_row(struct translation *t, int *row)
{
	if (*row) {
		GET(t->code, R1, packed);
		assembly_compute_constant(t->code, BPF_ADD, R1, *row);
		SET(t->code, packed, R1);
	}
	*row = 0;
}

/* Packs the values from `first` on, after R0 if `has_lead` is set. */
static void pack(struct translation *t, uint32_t tuple_offset, unsigned first, bool has_lead)
{
	static const char *const routines[] = {[VM_FIELD_STRING] = "pack_string",
	                                       [VM_FIELD_BYTES] = "pack_bytes",
	                                       [VM_FIELD_STACK] = "pack_stack"};
	const struct vm_tuple *tuple = vm_program_at(t->program, tuple_offset);
	int row = 0;

	if (has_lead)
		pack_word(t, &row, R0);
	for (uint32_t i = 0; i < tuple->count; i++) {
		if (tuple->fields[i].kind == VM_FIELD_INTEGER) {
			pack_word(t, &row, operand_in(t, first + i, R0));
			continue;
		}
		end_row(t, &row);
		operand_to(t, first + i, R2);
		assembly_constant(t->code, R3, tuple->fields[i].size);
		call_fallible(t, routines[tuple->fields[i].kind]);
	}
	end_row(t, &row);
}

static uint32_t count_fields(const struct translation *t, uint32_t tuple_offset)
{
	return ((const struct vm_tuple *)vm_program_at(t->program, tuple_offset))->count;
}

/* Puts in R1 the offset of something that struct vm_program places in the worker. */
static void locate(struct translation *t, uint32_t offset)
{
	GET(t->code, R1, offset);
	assembly_compute_constant(t->code, BPF_ADD, R1, WORKER_OFFSET(common) + (int32_t)offset);
}

static bool has_only_integers(const struct translation *t, uint32_t tuple_offset)
{
	const struct vm_tuple *tuple = vm_program_at(t->program, tuple_offset);

	for (uint32_t i = 0; i < tuple->count; i++)
		if (tuple->fields[i].kind != VM_FIELD_INTEGER)
			return false;
	return true;
}

/* Each part of such a key has a fixed place, so its handle is a constant. */
static void put_integer_key(struct translation *t, const struct vm_array *array, uint32_t temporary)
{
	unsigned end = t->depth;
	int distance;
	unsigned base = temporary_place(t, temporary, &distance);

	if (array->per_thread)
		assembly_store(t->code, WORD, base, distance, R0);
	t->depth -= count_fields(t, array->tuple);
	for (unsigned i = t->depth; i < end; i++)
		assembly_store(t->code, WORD, base,
		               distance + WORD * (int)(array->per_thread + i - t->depth),
		               operand_in(t, i, R0));
	push_constant(t, (uint64_t)array->key_size << 32 | temporary);
}

void translate_key(struct translation *t, const struct vm_instruction *in)
{
	const struct vm_array *array =
	        (const struct vm_array *)vm_program_at(t->program, t->program->arrays) + in->b;

	if (array->per_thread)
		assembly_call(t->code, "read_serial");
	if (has_only_integers(t, array->tuple)) {
		put_integer_key(t, array, in->c);
		return;
	}
	locate(t, t->program->temporaries + in->c);
	SET(t->code, packed, R1);
	t->depth -= count_fields(t, array->tuple);
	pack(t, array->tuple, t->depth, array->per_thread);
	locate(t, t->program->temporaries + in->c);
	GET(t->code, R0, packed);
	assembly_compute(t->code, BPF_SUB, R0, R1);
	assembly_compute_constant(t->code, BPF_LSH, R0, 32);
	assembly_compute_constant(t->code, BPF_OR, R0, (int32_t)in->c);
	push_register(t, R0);
}

void translate_record(struct translation *t, const struct vm_instruction *in)
{
	GET(t->code, R1, record_end);
	SET(t->code, packed, R1);
	assembly_constant(t->code, R0, in->b);
	t->depth -= count_fields(t, in->c);
	pack(t, in->c, t->depth, true);
	GET(t->code, R1, packed);
	SET(t->code, record_end, R1);
	push_constant(t, 0);
}

/* ---- Aggregations ---- */

/* Replaces the value at `depth` with the index of its bucket. */
static void find_bucket(struct translation *t, uint32_t aggregation, uint32_t function,
                        unsigned depth)
{
	if (function == AGGREGATE_LLQUANTIZE) {
		operand_to(t, depth, R2);
		assembly_constant(t->code, R3, aggregation);
		call_with_worker(t->code, "logarithmic_bucket");
	} else {
		operand_to(t, depth, R1);
		assembly_constant(t->code, R2, aggregation);
		assembly_call(t->code,
		              function == AGGREGATE_QUANTIZE ? "power_bucket" : "linear_bucket");
	}
	operand_set(t, depth, R0);
}

/* An aggregation with no keys is mostly first in its chain. Jumps to `found` with its data in R0.
 */
static void try_first_entry(struct translation *t, uint32_t aggregation, unsigned found)
{
	struct assembly *code = t->code;
	unsigned other = assembly_label(code);

	GET(code, R1, last_head);
	assembly_compute_constant(code, BPF_AND, R1, (int32_t)aggregation);
	assembly_compute_constant(code, BPF_LSH, R1, 2);
	GET(code, R2, table);
	assembly_compute(code, BPF_ADD, R1, R2);
	point_at(t->machine, code, R2, R1);
	assembly_load(code, sizeof(uint32_t), R0, R2, offsetof(struct vm_table, heads));
	assembly_jump_if_constant(code, R0, BPF_JEQ, 0, other);
	point_at(t->machine, code, R2, R0);
	assembly_load(code, sizeof(uint32_t), R1, R2, offsetof(struct vm_entry, aggregation));
	assembly_compute_constant(code, BPF_ADD, R0, sizeof(struct vm_entry));
	assembly_jump_if_constant(code, R1, BPF_JEQ, (int32_t)aggregation, found);
	assembly_place(code, other);
}

static void add_to_word(struct translation *t, int distance, unsigned depth)
{
	assembly_load(t->code, WORD, R1, R2, distance);
	operand_apply(t, BPF_ADD, R1, depth);
	assembly_store(t->code, WORD, R2, distance, R1);
}

/* The data's offset is in R0. The weight, which follows the value, is 1 but in a histogram. */
static void add_value(struct translation *t, const struct aggregation_shape *shape, unsigned value)
{
	struct assembly *code = t->code;
	uint32_t function = shape->function;

	if (function == AGGREGATE_MIN || function == AGGREGATE_MAX ||
	    function == AGGREGATE_STDDEV) {
		assembly_compute(code, BPF_MOV, R1, R0);
		operand_to(t, value, R2);
		assembly_constant(code, R3, function);
		assembly_call(code, function == AGGREGATE_STDDEV ? "add_square" : "keep_extreme");
		return;
	}
	if (aggregation_is_histogram(shape)) {
		operand_to(t, value, R1);
		assembly_compute_constant(code, BPF_LSH, R1, 3);
		assembly_compute(code, BPF_ADD, R0, R1);
	}
	point_at(t->machine, code, R2, R0);
	add_to_word(t, 0, function == AGGREGATE_SUM ? value : value + 1);
	if (function == AGGREGATE_AVG)
		add_to_word(t, WORD, value);
}

void translate_aggregate(struct translation *t, const struct vm_instruction *in)
{
	const struct vm_aggregation *aggregation =
	        (const struct vm_aggregation *)vm_program_at(t->program, t->program->aggregations) +
	        in->b;
	unsigned value = t->depth - 2, first = value - count_fields(t, aggregation->tuple);
	unsigned found = assembly_label(t->code), done = assembly_label(t->code);

	if (aggregation_is_histogram(&aggregation->shape))
		find_bucket(t, in->b, aggregation->shape.function, value);
	if (first == value)
		try_first_entry(t, in->b, found);
	locate(t, t->program->key);
	SET(t->code, packed, R1);
	pack(t, aggregation->tuple, first, false);
	assembly_constant(t->code, R2, in->b);
	assembly_constant(t->code, R3, aggregation->shape.words);
	call_with_worker(t->code, "find_data");
	assembly_jump_if_constant(t->code, R0, BPF_JEQ, 0, done);
	assembly_place(t->code, found);
	add_value(t, &aggregation->shape, value);
	assembly_place(t->code, done);
	t->depth = first;
	push_constant(t, 0);
}
