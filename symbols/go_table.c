/* Go's own table of functions, the pclntab, which stripping leaves in place. Go 1.16 and later. */
#include "symbols/go_private.h"

#include "base/macros.h"
#include "base/strings.h"

#define MAGIC_LEAST 0xffffff00U
#define MAGIC_1_16 0xfffffffaU
#define MAGIC_1_18 0xfffffff0U
#define MAGIC_1_20 0xfffffff1U

enum {
	FLAGS_AT_1_18 = 37, /* in a function's record */
	FLAGS_AT_1_20 = 41,
	FLAG_ASSEMBLY = 4,
	MODULE_TEXT_AT = 22 * sizeof(uint64_t), /* in the runtime's moduledata */
	FUNCTIONS_TRIED = 64,
};

static uint64_t table_field(const struct go_table *go, uint64_t index)
{
	struct cursor field = go_tail(go->functions, index * go->field_size);

	return cursor_uint(&field, go->field_size);
}

struct go_function go_function_at_index(const struct go_table *go, uint64_t index)
{
	struct cursor record = go_tail(go->functions, table_field(go, 2 * index + 1));
	struct go_function function = {.record = record};

	function.addr = go->text + cursor_uint(&record, go->field_size);
	struct cursor name = go_tail(go->names, cursor_uint(&record, 4));

	function.name = cursor_string(&name);
	cursor_take(&record, 8); /* the arguments' size, and where deferred calls return */
	uint64_t frame_sizes = cursor_uint(&record, 4);

	if (frame_sizes)
		function.frame_sizes = go_tail(go->values, frame_sizes);
	cursor_seek(&record, go->flags_at);
	function.flags = (uint8_t)cursor_uint(&record, 1);
	return function;
}

bool go_walk_values(struct cursor values, uint64_t start, uint64_t addr, uint64_t *value,
                    uint64_t *end)
{
	*value = UINT64_MAX;
	*end = start;
	while (cursor_more(&values)) {
		uint64_t change = cursor_uleb(&values);

		if (!change && *end != start)
			break;
		*value += change >> 1 ^ -(change & 1);
		*end += cursor_uleb(&values) * machine_shortest_instruction;
		if (addr < *end)
			return true;
	}
	return false;
}

static bool walk_frame_sizes(struct go_function function, uint64_t addr, uint64_t *size,
                             uint64_t *end)
{
	return go_walk_values(function.frame_sizes, function.addr, addr, size, end);
}

/* ---- Finding the table ---- */

/* In a PIE, only a relocation holds a pointer's value. */
uint64_t go_pointer_at(struct image *img, uint64_t addr)
{
	uint64_t word = 0;
	size_t count;

	if (image_read(img, addr, &word, sizeof(word)) && word)
		return word - img->applied_bias;
	const struct relocation *relocations = image_relocations(img, &count);

	for (size_t i = 0; i < count; i++)
		if (relocations[i].addr == addr)
			return relocations[i].symbol_addr + (uint64_t)relocations[i].addend;
	return 0;
}

/* The runtime's record of the module starts with pointers to the table and to its names. */
static bool is_module(struct image *img, uint64_t module, const struct go_table *go)
{
	return go_pointer_at(img, module + sizeof(uint64_t)) == go->names.addr &&
	       go_pointer_at(img, module + MODULE_TEXT_AT);
}

uint64_t go_find_module(struct image *img, const struct go_table *go)
{
	size_t count;

	vec_foreach (segment, &img->segments) {
		struct cursor data =
		        segment->writable ? image_cursor(img, segment->addr) : (struct cursor){0};

		for (cursor_take(&data, -segment->addr % 8); cursor_more(&data);)
			if (cursor_uint(&data, 8) == go->addr + img->applied_bias &&
			    is_module(img, data.addr + data.at - 8, go))
				return data.addr + data.at - 8;
	}
	const struct relocation *relocations = image_relocations(img, &count);

	for (size_t i = 0; i < count; i++)
		if ((uint64_t)relocations[i].addend == go->addr &&
		    is_module(img, relocations[i].addr, go))
			return relocations[i].addr;
	return 0;
}

/* Since Go 1.26, only the module's record gives the base of the functions' offsets. The start of
 * .text will not do, because C code may come first there. */
static uint64_t find_text(struct image *img, const struct go_table *go)
{
	uint64_t module = go_find_module(img, go);

	return module ? go_pointer_at(img, module + MODULE_TEXT_AT) : 0;
}

/* Whether the function's record agrees with the index, and it ends where the code does: at the
 * next function, or at the padding before that. */
static bool is_plausible(struct image *img, const struct go_table *go, uint64_t index)
{
	struct go_function function = go_function_at_index(go, index);
	uint64_t next = go->text + table_field(go, 2 * index + 2), frame_size, end;

	walk_frame_sizes(function, UINT64_MAX, &frame_size, &end);
	return function.addr == go->text + table_field(go, 2 * index) && *function.name &&
	       image_is_code(img, function.addr) && end > function.addr && end <= next &&
	       (end == next || machine_go_pads_after(img, end, next));
}

/* A misread table would put probes in the middle of instructions. Even in a good table a few
 * functions look wrong, since they are only markers or are followed by C code. */
static bool agrees_with_code(struct image *img, const struct go_table *go)
{
	uint64_t tried = MIN_OF(go->count, (uint64_t)FUNCTIONS_TRIED), plausible = 0;

	for (uint64_t i = 0; i < tried; i++)
		plausible += is_plausible(img, go, (2 * i + 1) * go->count / (2 * tried));
	return plausible >= tried - tried / 8;
}

/* A table of an unknown, newer version is read like the newest known one, and is used only if it
 * agrees with the code. */
static bool parse_header(struct image *img, struct cursor table)
{
	struct cursor header = table;
	uint64_t magic = cursor_uint(&header, 4), text_at = 0;
	struct go_table go = {.addr = table.addr,
	                      .field_size = magic == MAGIC_1_16 ? 8 : 4,
	                      .is_before_1_20 = magic == MAGIC_1_16 || magic == MAGIC_1_18};

	if (magic < MAGIC_LEAST || cursor_uint(&header, 2) != 0 ||
	    cursor_uint(&header, 1) != machine_shortest_instruction ||
	    cursor_uint(&header, 1) != sizeof(uint64_t))
		return false;
	go.count = cursor_uint(&header, 8);
	cursor_take(&header, 8); /* the number of files */
	if (magic != MAGIC_1_16) {
		text_at = header.addr + header.at;
		cursor_take(&header, 8);
	}
	if (magic == MAGIC_1_18 || magic == MAGIC_1_20)
		go.flags_at = magic == MAGIC_1_18 ? FLAGS_AT_1_18 : FLAGS_AT_1_20;
	go.names = go_tail(table, cursor_uint(&header, 8));
	go.units = go_tail(table, cursor_uint(&header, 8));
	go.files = go_tail(table, cursor_uint(&header, 8));
	go.values = go_tail(table, cursor_uint(&header, 8));
	go.functions = go_tail(table, cursor_uint(&header, 8));
	if (header.failed || go.names.failed || go.values.failed || !go.count ||
	    go.count >= go.functions.size / (2 * go.field_size))
		return false;
	if (text_at)
		go.text = go_pointer_at(img, text_at) ?: find_text(img, &go);
	if (!agrees_with_code(img, &go))
		return false;
	img->go = go;
	return true;
}

static void find_table(struct image *img)
{
	uint64_t addr, size;

	if (image_section(img, ".gopclntab", &addr, &size) &&
	    parse_header(img, image_cursor(img, addr)))
		return;
	/* Linking with C, or as a PIE, can leave the table with no section of its own. */
	vec_foreach (segment, &img->segments) {
		struct cursor all = image_cursor(img, segment->addr);

		for (uint64_t at = -segment->addr % 8; at + 8 <= all.size; at += 8)
			if (all.bytes[at + 3] == 0xff && parse_header(img, go_tail(all, at)))
				return;
	}
}

bool go_table_detect(struct image *img)
{
	static const char build_info[] = "\xff Go buildinf:";

	if (img->file->has_go_note || elf_file_section(img->file, ".go.buildinfo") ||
	    elf_file_section(img->file, ".gopclntab"))
		return true;
	/* A build may leave out the note, and a file may have lost its sections. */
	vec_foreach (segment, &img->segments) {
		struct cursor data = segment->writable && !elf_file_section(img->file, ".text")
		                             ? image_cursor(img, segment->addr)
		                             : (struct cursor){0};

		if (data.size && memmem(data.bytes, data.size, build_info, strlen(build_info)))
			return true;
	}
	return false;
}

bool go_table_is_unreadable(struct image *img)
{
	if (img->is_go)
		image_need(img, INDEX_GO_TABLE, find_table);
	return img->is_go && !img->go.count;
}

/* ---- Using it ---- */

void go_table_add_names(struct image *img)
{
	image_need(img, INDEX_GO_TABLE, find_table);
	for (uint64_t i = 0; i < img->go.count; i++) {
		struct go_function function = go_function_at_index(&img->go, i);
		uint64_t frame_size, end;

		if (!*function.name || !image_is_code(img, function.addr))
			continue;
		walk_frame_sizes(function, UINT64_MAX, &frame_size, &end);
		vec_push(&img->names, (struct name){.text = function.name,
		                                    .addr = function.addr,
		                                    .size = end - function.addr,
		                                    .kind = NAME_FUNCTION});
	}
}

/* cgo makes a Go function for each C function that a package calls. */
static bool is_own_c_call(const char *name)
{
	static const char *const library[] = {"net._C", "os/user._C", "plugin._C", NULL};

	if (starts_with_any(name, library))
		return false;
	return strstr(name, "._Cfunc_") || strstr(name, "._C2func_");
}

bool go_table_has_own_c_calls(struct image *img)
{
	image_need(img, INDEX_GO_TABLE, find_table);
	for (uint64_t i = 0; i < img->go.count; i++)
		if (is_own_c_call(go_function_at_index(&img->go, i).name))
			return true;
	return false;
}

static bool find_function(struct image *img, uint64_t addr, struct go_function *function,
                          uint64_t *size)
{
	if (!img->is_go)
		return false;
	image_need(img, INDEX_GO_TABLE, find_table);
	const struct go_table *go = &img->go;
	uint64_t low = 0, high = go->count, end;

	while (low < high) {
		uint64_t middle = low + (high - low) / 2;

		if (go->text + table_field(go, 2 * middle) <= addr)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low)
		return false;
	*function = go_function_at_index(go, low - 1);
	return walk_frame_sizes(*function, addr, size, &end) && *size <= INT32_MAX;
}

bool go_function_at(struct image *img, uint64_t addr, struct go_function *function)
{
	uint64_t size;

	return find_function(img, addr, function, &size);
}

bool image_go_frame_size(struct image *img, uint64_t addr, uint64_t *size)
{
	struct go_function function;

	return find_function(img, addr, &function, size);
}

enum go_origin image_go_origin(struct image *img, uint64_t addr)
{
	struct go_function function;
	uint64_t size;

	if (go_table_is_unreadable(img)) /* only C code has unwind entries */
		return image_frame_at(img, addr) ? GO_NONE : GO_UNSTATED;
	if (!find_function(img, addr, &function, &size))
		return GO_NONE;
	if (!img->go.flags_at)
		return GO_UNSTATED;
	return function.flags & FLAG_ASSEMBLY ? GO_ASSEMBLY : GO_COMPILED;
}
