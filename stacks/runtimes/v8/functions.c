#include "stacks/runtimes/v8/functions.h"

#include <ctype.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"

enum {
	ENTRY_BYTES = 256, /* about what each entry of the caches costs */
	HEAP_PAGE_SIZE = 256 << 10,
	SEARCHED_PAGES_MAX = 24,
	BYTECODE_NEIGHBOUR =
	        16, /* an object that was made with it, in the space of the functions */
	DEBUG_INFO_SCRIPT = 24,
	INTERPRETER_DATA_BYTECODE = 8,

	/* A ScopeInfo has these fields, and then parts that depend on them. */
	SCOPE_FLAGS = 8,
	SCOPE_LOCAL_COUNT = 24,
	SCOPE_PARTS = 32,
	SCOPE_LISTED_NAMES_MAX = 74, /* more are kept in a table of their own */
	HAS_CLASS_VARIABLE = 1 << 10,
	HAS_NAME = 3 << 12,
	HAS_INFERRED_NAME = 1 << 14,
};

/* A SharedFunctionInfo. V8 13 has one more word before the name. */
struct shared_fields {
	uint64_t map, data, name_or_scope, metadata, script, counts;
	uint32_t flags, id; /* the id numbers the functions of a script */
};

struct script_fields {
	uint64_t map, source, name, line_offset, column_offset, context, type, line_ends, id;
};

struct v8_script {
	uint64_t id;
	char *file; /* NULL for the code of an eval */
	int32_t line_offset;
	address_vec line_starts;
};

void v8_functions_free(struct v8_functions *functions)
{
	map_foreach (entry, &functions->by_bytecode)
		vec_free(&((struct v8_bytecode *)entry->value)->positions);
	vec_foreach (function, &functions->functions)
		free((*function)->name);
	vec_foreach (script, &functions->scripts) {
		free((*script)->file);
		vec_free(&(*script)->line_starts);
	}
	map_free_with_values(&functions->by_bytecode);
	map_free(&functions->by_shared);
	map_free(&functions->by_script);
	map_free(&functions->builtins);
	map_free(&functions->sought);
	vec_free(&functions->pages);
	vec_free_with_items(&functions->functions);
	vec_free_with_items(&functions->scripts);
	functions->bytes = 0;
}

/* ---- Scripts ---- */

/* An ES module is known by its URL. */
static void make_path_of_url(char *name)
{
	static const char scheme[] = "file://";

	if (!starts_with(name, scheme))
		return;
	for (const char *from = name + strlen(scheme); *from && !strchr("?#", *from); from++) {
		if (*from == '%' && isxdigit((uint8_t)from[1]) && isxdigit((uint8_t)from[2])) {
			*name++ = (char)strtol((char[]){from[1], from[2], 0}, NULL, 16);
			from += 2;
		} else {
			*name++ = *from;
		}
	}
	*name = '\0';
}

static const struct v8_script *script_of(struct v8_functions *functions, struct v8_heap *heap,
                                         uint64_t object)
{
	struct script_fields fields;

	if (v8_type_of(heap, object) == heap->version->debug_info_type)
		object = v8_field(heap, object, DEBUG_INFO_SCRIPT);
	if (!v8_read_fields(heap, object, 0, &fields, sizeof(fields)) ||
	    v8_type_of_map(heap, fields.map) != heap->version->script_type)
		return NULL;
	struct v8_script *script = map_get(&functions->by_script, object);

	if (script && script->id == fields.id)
		return script;
	struct v8_script read = {.id = fields.id,
	                         .file = v8_read_string(heap, fields.name),
	                         .line_offset = v8_integer(fields.line_offset)};

	v8_read_line_starts(heap, fields.source, &read.line_starts);
	/* A new script's strings are young, and a collection may have moved them meanwhile. */
	if (v8_type_of(heap, fields.name) == V8_NO_TYPE ||
	    v8_type_of(heap, fields.source) == V8_NO_TYPE) {
		free(read.file);
		vec_free(&read.line_starts);
		return NULL;
	}
	if (read.file)
		make_path_of_url(read.file);
	script = mem_dup(&read, sizeof(read));
	vec_push(&functions->scripts, script);
	map_put(&functions->by_script, object, script);
	functions->bytes += ENTRY_BYTES + read.line_starts.capacity * sizeof(uint64_t);
	return script;
}

struct report_frame v8_frame(const struct v8_function *function, uint64_t position)
{
	struct report_frame frame = {.name = function->name, .runtime = RUNTIME_JS};
	const struct v8_script *script = function->script;
	int32_t character = v8_position_character(position);

	if (!script || !script->file || !*script->file)
		return frame;
	frame.file = script->file;
	if (character < 0)
		character = function->first_character;
	const uint64_t *start = vec_search(script->line_starts.items, script->line_starts.count,
	                                   sizeof(*start), 0, (uint64_t)character);
	int64_t line = start ? start - script->line_starts.items + 1 + script->line_offset : 0;

	frame.line = character >= 0 && line > 0 ? (unsigned)line : 0;
	return frame;
}

/* ---- Functions ---- */

static bool read_shared(struct v8_heap *heap, uint64_t shared, struct shared_fields *out)
{
	const size_t head = offsetof(struct shared_fields, name_or_scope);
	size_t rest = (size_t)heap->version->release.shared_name_or_scope;
	char bytes[sizeof(*out) + sizeof(uint64_t)];

	if (!v8_read_fields(heap, shared, 0, bytes, rest + sizeof(*out) - head))
		return false;
	memcpy(out, bytes, head);
	memcpy((char *)out + head, bytes + rest, sizeof(*out) - head);
	return true;
}

/* Takes a function's name and start from its ScopeInfo. One that has no name of its own may have
 * got one from what it was assigned to. */
static bool read_scope(struct v8_heap *heap, uint64_t scope, struct v8_function *function)
{
	/* V8 13 has plain flags, and its start and end come before the other parts. */
	bool is_newer = heap->version->release.major >= 13;
	uint64_t word = v8_field(heap, scope, SCOPE_FLAGS), parts[4];
	int32_t flags = is_newer ? (int32_t)word : v8_integer(word);
	size_t locals = (uint32_t)v8_integer(v8_field(heap, scope, SCOPE_LOCAL_COUNT));
	size_t skipped = (is_newer ? 2 : 0) + (locals > SCOPE_LISTED_NAMES_MAX ? 1 : locals) +
	                 locals + !!(flags & HAS_CLASS_VARIABLE);
	const uint64_t *part = parts;

	if (!v8_read_fields(heap, scope, SCOPE_PARTS + skipped * sizeof(*parts), parts,
	                    sizeof(parts)))
		return false;
	if (flags & HAS_NAME) {
		function->name = v8_read_string(heap, *part);
		if (!function->name && !v8_is_integer(*part))
			return false;
		part += 2;
	}
	if (flags & HAS_INFERRED_NAME) {
		if (!function->name || !*function->name) {
			free(function->name);
			function->name = v8_read_string(heap, *part);
		}
		part++;
	}
	word = is_newer ? v8_field(heap, scope, SCOPE_PARTS) : *part;
	function->first_character = v8_is_integer(word) ? v8_integer(word) : -1;
	return true;
}

static bool read_function(struct v8_functions *functions, struct v8_heap *heap,
                          const struct shared_fields *fields, struct v8_function *function)
{
	uint64_t name = fields->name_or_scope;

	if (v8_type_of_map(heap, fields->map) != heap->version->shared_type)
		return false;
	if (!v8_is_integer(fields->data)) { /* a builtin has a number there */
		function->script = script_of(functions, heap, fields->script);
		if (!function->script)
			return false;
	}
	/* A script's top level has no name, and a module's scope is laid out differently. */
	if (function->script && !fields->id) {
		function->first_character = 0;
		return true;
	}
	if (v8_type_of(heap, name) == heap->version->scope_type)
		return read_scope(heap, name, function);
	function->name = v8_read_string(heap, name);
	return function->name || v8_is_integer(name);
}

/* A profile has a row for each name, so functions that have none are told apart by their places. */
static char *name_by_place(const struct v8_function *function)
{
	struct report_frame start = v8_frame(function, V8_NO_POSITION);

	return start.line ? mem_printf("(anonymous %s:%u)", basename(start.file), start.line)
	                  : mem_strdup("(anonymous)");
}

static void note_page(address_vec *pages, uint64_t object)
{
	uint64_t page = ALIGN_DOWN(object, HEAP_PAGE_SIZE);
	size_t at = 0;

	while (at < pages->count && pages->items[at] != page)
		at++;
	if (at == SEARCHED_PAGES_MAX)
		at = 0;
	if (at < pages->count)
		memmove(pages->items + at, pages->items + at + 1,
		        (--pages->count - at) * sizeof(page));
	vec_push(pages, page);
}

/* `fields` is NULL if they could not be read. */
static const struct v8_function *find_function(struct v8_functions *functions, struct v8_heap *heap,
                                               uint64_t shared, const struct shared_fields *fields)
{
	struct v8_function *function = map_get(&functions->by_shared, shared);

	if (!fields)
		return function;
	/* A function that takes a dead one's address can get that one's scope's address too. */
	uint64_t id = fields->script ^ (uint64_t)fields->id << 48;

	if (function && function->map == fields->map &&
	    function->name_or_scope == fields->name_or_scope && function->id == id)
		return function;
	struct v8_function read = {.shared = shared,
	                           .map = fields->map,
	                           .name_or_scope = fields->name_or_scope,
	                           .id = id,
	                           .first_character = -1};

	if (!read_function(functions, heap, fields, &read)) {
		free(read.name);
		return NULL;
	}
	if (!read.name || !*read.name) {
		free(read.name);
		read.name = name_by_place(&read);
	}
	function = mem_dup(&read, sizeof(read));
	vec_push(&functions->functions, function);
	map_put(&functions->by_shared, shared, function);
	note_page(&functions->pages, shared);
	functions->bytes += ENTRY_BYTES + strlen(read.name);
	return function;
}

const struct v8_function *v8_function_of(struct v8_functions *functions, struct v8_heap *heap,
                                         uint64_t shared)
{
	struct shared_fields fields;
	bool is_read = read_shared(heap, shared, &fields);

	return find_function(functions, heap, shared, is_read ? &fields : NULL);
}

/* ---- Bytecode ---- */

bool v8_read_positions(struct v8_heap *heap, uint64_t array, v8_position_vec *out)
{
	uint64_t object = v8_field(heap, array, (size_t)heap->version->release.bytecode_positions);
	struct buffer table = {0};
	bool is_read = v8_read_bytes(heap, object, &table);

	v8_positions_decode(&table, out);
	buffer_free(&table);
	return is_read;
}

/* A function's data is its bytecode, or something that holds that. */
static bool leads_to(struct v8_heap *heap, uint64_t data, uint64_t array)
{
	const struct v8_version *version = heap->version;

	if (data != array && v8_type_of(heap, data) == version->code_type)
		data = v8_field(heap, data, (size_t)version->release.code_data);
	if (data != array && v8_type_of(heap, data) == version->interpreter_data_type)
		data = v8_field(heap, data, INTERPRETER_DATA_BYTECODE);
	return data == array;
}

const struct v8_bytecode *v8_bytecode_of(struct v8_functions *functions, struct v8_heap *heap,
                                         uint64_t array, uint64_t shared)
{
	struct v8_bytecode *bytecode = map_get(&functions->by_bytecode, array);
	struct shared_fields fields;

	if (!read_shared(heap, shared, &fields))
		return bytecode && bytecode->function->shared == shared ? bytecode : NULL;
	if (!v8_is_pointer(array) || !leads_to(heap, fields.data, array))
		return NULL;
	const struct v8_function *function = find_function(functions, heap, shared, &fields);

	if (!function)
		return NULL;
	if (!bytecode || bytecode->function != function) {
		if (v8_type_of(heap, array) != heap->version->bytecode_type)
			return NULL;
		bytecode = map_obtain(&functions->by_bytecode, array, sizeof(*bytecode));
		vec_free(&bytecode->positions);
		*bytecode = (struct v8_bytecode){.function = function};
		functions->bytes += ENTRY_BYTES;
	}
	if (!bytecode->has_positions) {
		bytecode->has_positions = v8_read_positions(heap, array, &bytecode->positions);
		functions->bytes += bytecode->positions.capacity * sizeof(struct v8_position);
	}
	return bytecode;
}

const struct v8_bytecode *v8_bytecode_seen(struct v8_functions *functions, struct v8_heap *heap,
                                           uint64_t array)
{
	const struct v8_bytecode *bytecode = map_get(&functions->by_bytecode, array);

	return bytecode ? v8_bytecode_of(functions, heap, array, bytecode->function->shared) : NULL;
}

const struct v8_bytecode *v8_bytecode_search(struct v8_functions *functions, struct v8_heap *heap,
                                             uint64_t array)
{
	const struct v8_bytecode *found = NULL;

	if (map_get(&functions->sought, array) ||
	    v8_type_of(heap, array) != heap->version->bytecode_type)
		return NULL;
	map_put(&functions->sought, array, functions);
	functions->bytes += ENTRY_BYTES;
	note_page(&functions->pages, v8_field(heap, array, BYTECODE_NEIGHBOUR));
	if (!heap->version->trusted_bytes_type) /* since V8 12, bytecode has a space of its own */
		note_page(&functions->pages, array);

	uint64_t *words = mem_resize(NULL, HEAP_PAGE_SIZE, 1);

	for (size_t i = functions->pages.count; !found && i--;) {
		uint64_t page = functions->pages.items[i];

		if (!v8_read(heap, page, words, HEAP_PAGE_SIZE))
			continue;
		for (size_t k = 0; !found && k < HEAP_PAGE_SIZE / sizeof(*words); k++)
			if (words[k] == array)
				found = v8_bytecode_of(functions, heap, array,
				                       page + k * sizeof(*words) - V8_SHARED_DATA +
				                               1);
	}
	free(words);
	return found;
}
