#include "stacks/runtimes/v8/code.h"

#include <string.h>

#include "base/macros.h"

enum {
	SCAN_CHUNK_SIZE = 8 << 10,
	CODE_SIZE_MAX = 4 << 20,
	INLININGS_MAX = 4096,
	EXITS_MAX = 1 << 16,

	STREAM_CODE = 8,
	STREAM_RELOCATIONS = 16,
	CODE_STREAM = 32,
	WRAPPER_SHARED = 8,
	KIND_MASK = 15,
	REGEXP_KIND = 3,
	INTERPRETER_DATA_BYTECODE = 8,
	ITEMS_BEFORE_LITERALS = 2,
	WEAK_TAG = 2,
};

/* The array in which optimised code describes the unoptimised frames that it stands for, from
 * its literals on. A struct exit_fields for each exit follows. */
struct deoptimization_fields {
	uint64_t literals, osr[2], id, shared, inlinings;
	uint64_t exits, eager_exit_count, lazy_exit_count;
};

struct exit_fields {
	uint64_t bytecode_offset, translation, return_offset;
};

struct inlining_fields {
	uint64_t position;
	int32_t literal, padding; /* the literal is -1 where a function has inlined itself */
};

static void code_free(struct v8_code *code)
{
	vec_free(&code->positions);
	vec_free(&code->edges);
	vec_free(&code->inlinings);
	vec_free(&code->exit_returns);
}

void v8_codes_free(struct v8_codes *codes)
{
	vec_foreach (code, &codes->list)
		code_free(code);
	vec_free(&codes->list);
	codes->bytes = 0;
}

static uint64_t field_of(const struct v8_code *code, int offset, size_t size)
{
	uint64_t value = 0;

	memcpy(&value, code->fields + offset, size);
	return value;
}

/* ---- Reading one ---- */

static bool read_baseline(struct v8_heap *heap, uint64_t data, const struct buffer *table,
                          struct v8_code *code)
{
	const struct v8_version *version = heap->version;
	v8_position_vec positions = {0};
	struct buffer bytecode = {0};

	if (v8_type_of(heap, data) == version->interpreter_data_type)
		data = v8_field(heap, data, INTERPRETER_DATA_BYTECODE);
	if (v8_type_of(heap, data) != version->bytecode_type)
		return false;
	code->bytecode = data;
	v8_read_positions(heap, data, &positions);
	v8_read_into(heap, data - 1 + (size_t)version->bytecode_start,
	             (uint32_t)v8_integer(v8_field(heap, data, V8_ARRAY_LENGTH)), &bytecode);
	v8_positions_of_baseline(version, table, &bytecode, &positions, &code->positions);
	vec_free(&positions);
	buffer_free(&bytecode);
	return true;
}

static bool read_inlinings(struct v8_functions *functions, struct v8_heap *heap,
                           const struct deoptimization_fields *data, struct v8_code *code)
{
	struct buffer bytes = {0};
	struct inlining_fields fields;
	bool is_read = v8_read_bytes(heap, data->inlinings, &bytes) &&
	               bytes.size <= INLININGS_MAX * sizeof(fields);

	for (size_t at = 0; is_read && at + sizeof(fields) <= bytes.size; at += sizeof(fields)) {
		memcpy(&fields, bytes.data + at, sizeof(fields));
		struct v8_inlining inlining = {code->function, fields.position};
		size_t literal = V8_ARRAY_ITEMS + (uint32_t)fields.literal * sizeof(uint64_t);

		if (fields.literal != -1)
			inlining.function = v8_function_of(functions, heap,
			                                   v8_field(heap, data->literals, literal) &
			                                           ~(uint64_t)WEAK_TAG);
		is_read = inlining.function;
		vec_push(&code->inlinings, inlining);
	}
	buffer_free(&bytes);
	return is_read;
}

static void read_exits(struct v8_heap *heap, uint64_t addr,
                       const struct deoptimization_fields *data, struct v8_code *code)
{
	size_t count = (size_t)(uint32_t)v8_integer(data->eager_exit_count) +
	               (uint32_t)v8_integer(data->lazy_exit_count);
	struct buffer bytes = {0};
	struct exit_fields fields;

	if (!count || count > EXITS_MAX)
		return;
	code->exits = (uint32_t)v8_integer(data->exits);
	v8_read_into(heap, addr, count * sizeof(fields), &bytes);
	for (size_t at = 0; at < bytes.size; at += sizeof(fields)) {
		memcpy(&fields, bytes.data + at, sizeof(fields));
		vec_push(&code->exit_returns, (uint32_t)v8_integer(fields.return_offset));
	}
	buffer_free(&bytes);
}

static void read_maglev(struct v8_heap *heap, struct v8_code *code)
{
	uint64_t stream = field_of(code, CODE_STREAM, sizeof(stream));
	int metadata_size = heap->version->release.code_size + (int)sizeof(uint32_t);
	struct buffer safepoints = {0}, relocations = {0};

	v8_read_into(heap, code->start + code->size,
	             field_of(code, metadata_size, sizeof(uint32_t)), &safepoints);
	v8_read_bytes(heap, v8_field(heap, stream, STREAM_RELOCATIONS), &relocations);
	v8_positions_of_maglev(heap->version, &safepoints, &relocations, &code->positions);
	buffer_free(&safepoints);
	buffer_free(&relocations);
}

static int kind_of(const struct v8_version *version, const struct v8_code *code)
{
	return (int)field_of(code, version->release.code_flags, 1) & KIND_MASK;
}

static bool read_optimised(struct v8_functions *functions, struct v8_heap *heap, uint64_t array,
                           const struct buffer *table, struct v8_code *code)
{
	/* V8 13 has one more item before the literals, and wraps the function. */
	bool is_newer = heap->version->release.major >= 13;
	size_t offset = V8_ARRAY_ITEMS + (ITEMS_BEFORE_LITERALS + is_newer) * sizeof(uint64_t);
	struct deoptimization_fields data;
	struct buffer instructions = {0};

	if (v8_integer(v8_field(heap, array, V8_ARRAY_LENGTH)) <= 0 ||
	    !v8_read_fields(heap, array, offset, &data, sizeof(data)))
		return false;
	code->function = v8_function_of(functions, heap,
	                                is_newer ? v8_field(heap, data.shared, WRAPPER_SHARED)
	                                         : data.shared);
	if (!code->function || !read_inlinings(functions, heap, &data, code))
		return false;
	v8_read_into(heap, code->start, code->size, &instructions);
	v8_find_edges(&instructions, &code->edges);
	buffer_free(&instructions);
	if (heap->version->release.major >= 12 &&
	    kind_of(heap->version, code) == heap->version->baseline_kind + 1) {
		read_maglev(heap, code);
		return true;
	}
	v8_positions_decode(table, &code->positions);
	read_exits(heap, array - 1 + offset + sizeof(data), &data, code);
	return true;
}

/* Until V8 11 the Code stands before its instructions. Since then an InstructionStream does, and
 * the two point to each other. */
static uint64_t object_of(struct v8_heap *heap, uint64_t start)
{
	uint64_t header = start - (uint64_t)heap->version->release.code_header_size + 1;

	return heap->version->stream_type ? v8_field(heap, header, STREAM_CODE) : header;
}

static bool read_code(struct v8_functions *functions, struct v8_heap *heap, struct v8_code *code)
{
	const struct v8_version *version = heap->version;
	const struct v8_release *release = &version->release;
	uint64_t header = code->start - (uint64_t)release->code_header_size + 1;
	struct buffer table = {0};

	code->object = object_of(heap, code->start);
	if (!v8_read_fields(heap, code->object, 0, code->fields, sizeof(code->fields)) ||
	    v8_type_of_map(heap, field_of(code, 0, sizeof(uint64_t))) != version->code_type ||
	    (version->stream_type && field_of(code, CODE_STREAM, sizeof(uint64_t)) != header))
		return false;
	int kind = kind_of(version, code);
	uint64_t data = field_of(code, release->code_data, sizeof(data));

	code->size = field_of(code, release->code_size, sizeof(uint32_t));
	if (kind < version->baseline_kind) {
		code->kind = kind == REGEXP_KIND ? V8_CODE_REGEXP : V8_CODE_STUB;
		return true;
	}
	code->kind = kind == version->baseline_kind ? V8_CODE_BASELINE : V8_CODE_OPTIMISED;
	bool is_read = v8_read_bytes(heap, field_of(code, release->code_positions, sizeof(data)),
	                             &table) &&
	               (code->kind == V8_CODE_BASELINE
	                        ? read_baseline(heap, data, &table, code)
	                        : read_optimised(functions, heap, data, &table, code));

	buffer_free(&table);
	return is_read;
}

/* ---- Finding one ---- */

/* Searches downwards for the header that stands before instructions, and returns their start. */
static uint64_t find_start(struct v8_heap *heap, uint64_t addr, uint64_t lowest)
{
	const struct v8_version *version = heap->version;
	uint64_t header_size = (uint64_t)version->release.code_header_size;
	uint64_t chunk[SCAN_CHUNK_SIZE / sizeof(uint64_t)] = {0}, from = UINT64_MAX;

	lowest = MAX_OF(lowest, addr - MIN_OF(addr, (uint64_t)CODE_SIZE_MAX));
	lowest = ALIGN_UP(lowest, sizeof(*chunk));
	for (uint64_t start = ALIGN_DOWN(addr, V8_CODE_ALIGNMENT); start >= lowest + header_size;
	     start -= V8_CODE_ALIGNMENT) {
		uint64_t header = start - header_size, end = header + sizeof(*chunk);

		if (header < from) {
			from = end - MIN_OF(end - lowest, sizeof(chunk));
			if (!v8_read(heap, from, chunk, end - from))
				break;
		}
		if (v8_type_of_map(heap, chunk[(header - from) / sizeof(*chunk)]) ==
		    (version->stream_type ?: version->code_type))
			return start;
	}
	return 0;
}

static bool has_changed(struct v8_heap *heap, const struct v8_code *code)
{
	uint8_t fields[V8_CODE_FIELDS_SIZE];
	uint64_t object = object_of(heap, code->start);

	return object && (object != code->object ||
	                  (v8_read_fields(heap, object, 0, fields, sizeof(fields)) &&
	                   memcmp(fields, code->fields, sizeof(fields)) != 0));
}

/* The new code takes the place of any that it overlaps. */
static struct v8_code *insert(struct v8_codes *codes, const struct v8_code *code)
{
	const struct v8_code *last = vec_floor(&codes->list, start, code->start + code->size - 1);
	size_t end = last ? (size_t)(last - codes->list.items) + 1 : 0, at = end;

	vec_reserve(&codes->list, codes->list.count + 1);
	struct v8_code *items = codes->list.items;

	while (at && items[at - 1].start + items[at - 1].size > code->start)
		code_free(&items[--at]);
	memmove(items + at + 1, items + end, (codes->list.count - end) * sizeof(*items));
	codes->list.count += at + 1 - end;
	items[at] = *code;
	codes->bytes += sizeof(*code) + code->positions.capacity * sizeof(struct v8_position) +
	                code->edges.capacity * sizeof(struct v8_edge) +
	                code->inlinings.capacity * sizeof(struct v8_inlining) +
	                code->exit_returns.capacity * sizeof(uint64_t);
	return &items[at];
}

struct v8_code *v8_code_at(struct v8_codes *codes, struct v8_functions *functions,
                           struct v8_heap *heap, uint64_t addr, uint64_t lowest)
{
	struct v8_code *known = vec_floor(&codes->list, start, addr);

	if (known && addr - known->start < known->size && !has_changed(heap, known))
		return known;
	struct v8_code code = {.start = find_start(heap, addr, lowest)};

	if (code.start && read_code(functions, heap, &code) && addr - code.start < code.size &&
	    code.size <= CODE_SIZE_MAX)
		return insert(codes, &code);
	code_free(&code);
	return NULL;
}

uint64_t v8_code_position(const struct v8_code *code, uint64_t pc, bool is_return)
{
	uint64_t offset = pc - code->start;

	/* When V8 discards code that is waiting in a call, it makes that call return to an exit. */
	if (code->exits && offset >= code->exits) {
		uint64_t index = (offset - code->exits) / V8_EXIT_SIZE;

		offset = is_return && index < code->exit_returns.count
		                 ? code->exit_returns.items[index]
		                 : 0;
		if (!offset || offset > code->exits)
			return V8_NO_POSITION;
	}
	return v8_position_at(&code->positions, offset - is_return);
}
