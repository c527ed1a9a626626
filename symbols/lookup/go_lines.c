#include "symbols/lookup/go_lines.h"

#include "base/macros.h"
#include "symbols/go_private.h"

enum {
	/* In a function's record, after its address. */
	FILES_AT = 16,
	LINES_AT = 20,
	TABLE_COUNT_AT = 24,
	UNIT_AT = 28,

	CALL_INDEX_TABLE = 2, /* among its tables of values */
	CALL_TREE_DATA = 3,   /* among its data */

	/* The words of the runtime's record of the module that may be the base of that data. */
	DATA_BASE_FIRST = 38,
	DATA_BASE_LAST = 48,
	TREES_TRIED = 32,
};

#define NONE UINT32_MAX

struct go_call {
	uint32_t name;
	uint32_t site; /* the offset of an instruction that has the call's own line */
};

static uint32_t word_at(struct cursor cursor, uint64_t offset)
{
	cursor_seek(&cursor, offset);
	uint32_t word = (uint32_t)cursor_uint(&cursor, 4);

	return cursor.failed ? NONE : word;
}

static uint32_t field(const struct go_table *go, const struct go_function *function, size_t at)
{
	return word_at(function->record, go->field_size + at);
}

/* The size of a record without the offsets of its tables and data. The last byte counts the data.
 */
static size_t fixed_size(const struct go_table *go)
{
	return go->field_size + (go->is_before_1_20 ? 36 : 40);
}

static uint32_t value_at(const struct go_table *go, const struct go_function *function,
                         uint32_t table, uint64_t addr)
{
	uint64_t value, end;

	return table && go_walk_values(go_tail(go->values, table), function->addr, addr, &value,
	                               &end)
	               ? (uint32_t)value
	               : NONE;
}

/* Where the function's tree of inlined calls is, from the data's base; NONE if it has none. Go 1.16
 * and 1.17 have pointers here, and no base. */
static uint64_t tree_offset(struct image *img, const struct go_function *function)
{
	const struct go_table *go = &img->go;
	uint64_t tables = field(go, function, TABLE_COUNT_AT), data = fixed_size(go) + 4 * tables;

	if (tables == NONE || tables <= CALL_INDEX_TABLE ||
	    word_at(function->record, fixed_size(go) - 4) >> 24 <= CALL_TREE_DATA)
		return NONE;
	if (go->field_size == 4)
		return word_at(function->record, data + UINT64_C(4) * CALL_TREE_DATA);
	return go_pointer_at(img, ALIGN_UP(function->record.addr + data, 8) +
	                                  UINT64_C(8) * CALL_TREE_DATA)
	               ?: NONE;
}

static bool read_call(struct image *img, uint64_t tree, uint64_t index, struct go_call *call)
{
	const struct go_table *go = &img->go;
	uint64_t addr = tree + (go->is_before_1_20 ? 20 * index + 12 : 16 * index + 4);

	return image_read(img, addr, call, sizeof(*call)) && call->name &&
	       call->name < go->names.size && !go->names.bytes[call->name - 1] &&
	       go->names.bytes[call->name];
}

static bool is_data_base(struct image *img, uint64_t base)
{
	size_t tried = 0;

	for (uint64_t i = 0; i < img->go.count && tried < TREES_TRIED; i++) {
		struct go_function function = go_function_at_index(&img->go, i);
		uint64_t offset = tree_offset(img, &function);
		struct go_call call;

		if (offset == NONE)
			continue;
		if (!read_call(img, base + offset, 0, &call))
			return false;
		tried++;
	}
	return true;
}

/* The module's record gains fields from one release to the next. The base is the one from which
 * the trees make sense. */
static void find_data_base(struct image *img)
{
	uint64_t module = img->go.field_size == 4 ? go_find_module(img, &img->go) : 0;

	for (uint64_t word = DATA_BASE_FIRST; module && word <= DATA_BASE_LAST; word++) {
		uint64_t base = go_pointer_at(img, module + word * sizeof(uint64_t));

		if (base && is_data_base(img, base)) {
			img->go.data_base = base;
			return;
		}
	}
}

static struct source_frame line_at(const struct go_table *go, const struct go_function *function,
                                   uint64_t addr)
{
	uint32_t file = value_at(go, function, field(go, function, FILES_AT), addr);
	uint32_t line = value_at(go, function, field(go, function, LINES_AT), addr);
	struct cursor path = go_tail(
	        go->files, word_at(go->units, 4 * ((uint64_t)field(go, function, UNIT_AT) + file)));
	struct source_frame frame = {.file = cursor_string(&path), .line = line};

	return file != NONE && line && line <= INT32_MAX && *frame.file ? frame
	                                                                : (struct source_frame){0};
}

source_frames go_frames_at(struct image *img, uint64_t addr)
{
	const struct go_table *go = &img->go;
	struct go_function function;
	source_frames frames = {0};

	if (!go_function_at(img, addr, &function))
		return frames;
	image_need(img, INDEX_GO_DATA, find_data_base);
	uint64_t offset = tree_offset(img, &function);
	uint32_t indexes =
	        word_at(function.record, fixed_size(go) + UINT64_C(4) * CALL_INDEX_TABLE);

	while (offset != NONE && frames.count < SOURCE_FRAMES_MOST) {
		struct source_frame frame = line_at(go, &function, addr);
		uint32_t index = value_at(go, &function, indexes, addr);
		struct go_call call;

		if (index == NONE)
			break;
		if (!read_call(img, go->data_base + offset, index, &call)) {
			vec_free(&frames); /* the line would be another function's */
			return frames;
		}
		struct cursor name = go_tail(go->names, call.name);

		frame.name = cursor_string(&name);
		vec_push(&frames, frame);
		addr = function.addr + call.site;
	}
	vec_push(&frames, line_at(go, &function, addr));
	return frames;
}

/* Where the value that a table has at addr may change. */
static uint64_t end_of_value(const struct go_table *go, const struct go_function *function,
                             uint32_t table, uint64_t addr)
{
	uint64_t value, end;

	return table && go_walk_values(go_tail(go->values, table), function->addr, addr, &value,
	                               &end)
	               ? end
	               : UINT64_MAX;
}

static void add_call(struct image *img, const struct go_function *function, uint64_t addr,
                     struct go_run *run)
{
	const struct go_table *go = &img->go;
	struct go_call call;

	image_need(img, INDEX_GO_DATA, find_data_base);
	uint64_t offset = tree_offset(img, function);
	uint32_t indexes =
	        word_at(function->record, fixed_size(go) + UINT64_C(4) * CALL_INDEX_TABLE);

	if (offset == NONE)
		return;
	uint64_t end = end_of_value(go, function, indexes, addr);

	run->end = MIN_OF(run->end, end);
	run->call = value_at(go, function, indexes, addr);
	if (run->call == NONE || !read_call(img, go->data_base + offset, run->call, &call))
		return;
	struct cursor name = go_tail(go->names, call.name);

	run->callee = cursor_string(&name);
	run->site = function->addr + call.site;
}

struct go_run go_run_at(struct image *img, uint64_t addr, enum go_run_kind kind)
{
	const struct go_table *go = &img->go;
	struct go_run run = {.end = UINT64_MAX};
	struct go_function function;

	if (!go_function_at(img, addr, &function))
		return run;
	if (kind != GO_RUN_OF_CALL) {
		run.at = line_at(go, &function, addr);
		run.end = end_of_value(go, &function, field(go, &function, FILES_AT), addr);
	}
	if (kind == GO_RUN_OF_LINE) {
		uint64_t end = end_of_value(go, &function, field(go, &function, LINES_AT), addr);

		run.end = MIN_OF(run.end, end);
	}
	if (kind != GO_RUN_OF_FILE)
		add_call(img, &function, addr, &run);
	return run;
}
