#include "stacks/runtimes/hotspot/methods.h"

#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "tracer/memory.h"

enum {
	HAS_LINES = 1, /* in a ConstMethod's flags */
	LINES_SIZE_MAX = 1 << 18,
	SOURCES_MAX = 20,

	/* The bytecodes of calls. HotSpot rewrites some to the last two, which are its own. */
	INVOKE_FIRST = 182,
	INVOKE_LAST = 186,
	INVOKE_FINAL = 227,
	INVOKE_HANDLE = 233,
	LEAF_SIZE_MAX = 1024,

	/* A byte of a line table has both of its steps, unless it is one of the first two. */
	LINES_END = 0,
	LINES_LONG_STEP = 0xff,
	LINE_STEP_BITS = 3,
};

struct line {
	uint32_t bytecode, line;
};

struct hotspot_method {
	char *name, *file;
	uint64_t pool, code, code_size;
	VEC(struct line) lines;

	/* Every piece of memory that the above came from, and what they held, end to end. */
	struct iovec sources[SOURCES_MAX];
	size_t source_count;
	struct buffer contents;
	uint64_t checked_round;
};

/* ---- Reading one ---- */

struct loader {
	const struct hotspot_vm *vm;
	struct hotspot_method *method;
};

static void add_source(struct hotspot_method *method, uint64_t addr, const void *bytes, size_t size)
{
	if (method->source_count == SOURCES_MAX)
		return;
	method->sources[method->source_count++] = (struct iovec){(void *)addr, size};
	buffer_add(&method->contents, bytes, size);
}

static uint64_t load_number(const struct loader *loader, uint64_t addr, size_t size)
{
	uint64_t value = hotspot_number(loader->vm, addr, size);

	add_source(loader->method, addr, &value, size);
	return value;
}

static uint64_t load_pointer(const struct loader *loader, uint64_t addr)
{
	return load_number(loader, addr, sizeof(uint64_t));
}

/* The Symbol that the word at `slot` points to, or NULL. */
static char *load_symbol(const struct loader *loader, uint64_t slot)
{
	uint64_t symbol = load_pointer(loader, slot);
	char *text = hotspot_symbol(loader->vm, symbol);

	if (text) {
		load_number(loader, symbol + loader->vm->symbol.length, sizeof(uint16_t));
		add_source(loader->method, symbol + loader->vm->symbol.text, text, strlen(text));
	}
	return text;
}

/* The text in a constant pool whose index is at `index_at`, or NULL. */
static char *load_constant(const struct loader *loader, uint64_t pool, uint64_t index_at)
{
	const struct hotspot_vm *vm = loader->vm;
	uint64_t index = load_number(loader, index_at, sizeof(uint16_t));

	if (!index || index >= hotspot_number(vm, pool + vm->pool.length, sizeof(int32_t)))
		return NULL;
	return load_symbol(loader, pool + vm->pool.size + index * sizeof(uint64_t));
}

/* The lowest bit is the sign. */
static uint32_t signed_step(const struct hotspot_vm *vm, struct hotspot_stream *stream)
{
	uint32_t packed = hotspot_stream_number(vm, stream);

	return packed >> 1 ^ -(packed & 1);
}

static void decode_lines(const struct loader *loader, struct hotspot_stream *stream)
{
	struct line at = {0};

	for (uint8_t step; (step = hotspot_stream_byte(stream)) != LINES_END;) {
		if (step == LINES_LONG_STEP) {
			at.bytecode += signed_step(loader->vm, stream);
			at.line += signed_step(loader->vm, stream);
		} else {
			at.bytecode += step >> LINE_STEP_BITS;
			at.line += step % (1 << LINE_STEP_BITS);
		}
		vec_push(&loader->method->lines, at);
	}
	if (stream->failed)
		vec_free(&loader->method->lines);
}

/* The line table follows the bytecodes, which follow the ConstMethod. */
static void load_lines(const struct loader *loader, uint64_t body)
{
	const struct hotspot_vm *vm = loader->vm;
	struct hotspot_method *method = loader->method;
	uint64_t words = hotspot_number(vm, body + vm->method.words, sizeof(int32_t));
	uint64_t start = method->code + method->code_size;
	uint64_t size = body + words * sizeof(uint64_t) - start;

	if (!size || size > LINES_SIZE_MAX ||
	    !(hotspot_number(vm, body + vm->method.flags, 1) & HAS_LINES))
		return;
	uint8_t *bytes = mem_zalloc(size);
	struct hotspot_stream stream = {.at = bytes, .end = bytes + size};

	if (hotspot_read(vm, start, bytes, size)) {
		decode_lines(loader, &stream);
		add_source(method, start, bytes, (size_t)(stream.at - bytes));
	}
	free(bytes);
}

static void free_method(struct hotspot_method *method)
{
	free(method->name);
	free(method->file);
	vec_free(&method->lines);
	buffer_free(&method->contents);
	free(method);
}

/* A pointer that leads to both a method's name and a class's is taken to be a Method. */
static struct hotspot_method *load(const struct hotspot_vm *vm, uint64_t addr)
{
	struct hotspot_method *method = mem_zalloc(sizeof(*method));
	struct loader loader = {vm, method};
	uint64_t body = load_pointer(&loader, addr + vm->method.body);
	uint64_t pool = load_pointer(&loader, body + vm->method.pool);
	uint64_t holder = load_pointer(&loader, pool + vm->pool.holder);
	char *class = load_symbol(&loader, holder + vm->class.name);
	char *name = load_constant(&loader, pool, body + vm->method.name);

	if (class && name) {
		hotspot_spell_class(class);
		method->name = mem_printf("%s.%s", class, name);
		method->file = load_constant(&loader, pool, pool + vm->pool.source_file);
		method->pool = pool;
		method->code = body + vm->method.header_size;
		method->code_size =
		        load_number(&loader, body + vm->method.code_size, sizeof(uint16_t));
		load_lines(&loader, body);
	} else {
		free_method(method);
		method = NULL;
	}
	free(class);
	free(name);
	return method;
}

/* ---- Keeping them ---- */

/* It takes one system call, where reading the method again would take twenty. */
static bool is_unchanged(const struct hotspot_vm *vm, const struct hotspot_method *method)
{
	struct iovec now = {mem_zalloc(method->contents.size), method->contents.size};
	bool is_same = memory_peek_pieces(vm->pid, method->sources, method->source_count, now) &&
	               memcmp(now.iov_base, method->contents.data, now.iov_len) == 0;

	free(now.iov_base);
	return is_same;
}

const struct hotspot_method *hotspot_method_at(struct hotspot_methods *methods,
                                               const struct hotspot_vm *vm, uint64_t addr,
                                               uint64_t round)
{
	struct hotspot_method *method = map_get(&methods->by_address, addr);

	if (!method || (method->checked_round != round && !is_unchanged(vm, method))) {
		struct hotspot_method *fresh = load(vm, addr);

		/* If there is no method now, it has been unloaded or its process has ended since
		 * the stack was copied. */
		if (!fresh)
			return method;
		method = fresh;
		map_put(&methods->by_address, addr, method);
		vec_push(&methods->all, method);
		methods->bytes += sizeof(*method) + 2 * method->contents.capacity +
		                  method->lines.capacity * sizeof(struct line);
	}
	method->checked_round = round;
	return method;
}

uint64_t hotspot_methods_pool(const struct hotspot_methods *methods, const char *name)
{
	for (size_t i = methods->all.count; i--;)
		if (strcmp(methods->all.items[i]->name, name) == 0)
			return methods->all.items[i]->pool;
	return 0;
}

void hotspot_methods_free(struct hotspot_methods *methods)
{
	vec_foreach (method, &methods->all)
		free_method(*method);
	vec_free(&methods->all);
	map_free(&methods->by_address);
	*methods = (struct hotspot_methods){0};
}

int64_t hotspot_method_bytecode(const struct hotspot_method *method, uint64_t addr)
{
	return addr - method->code < method->code_size ? (int64_t)(addr - method->code)
	                                               : HOTSPOT_NO_BYTECODE;
}

/* An operand that looks like a call is taken for one. */
bool hotspot_method_may_call(const struct hotspot_vm *vm, const struct hotspot_method *method)
{
	uint8_t code[LEAF_SIZE_MAX];

	if (method->code_size > sizeof(code) ||
	    !hotspot_read(vm, method->code, code, method->code_size))
		return true;
	for (size_t i = 0; i < method->code_size; i++)
		if ((code[i] >= INVOKE_FIRST && code[i] <= INVOKE_LAST) ||
		    code[i] == INVOKE_FINAL || code[i] == INVOKE_HANDLE)
			return true;
	return false;
}

struct report_frame hotspot_method_frame(const struct hotspot_method *method, int64_t bytecode)
{
	struct line best = {0};

	/* The table is in no order. */
	vec_foreach (line, &method->lines) {
		if (line->bytecode <= bytecode && line->bytecode >= best.bytecode)
			best = *line;
		if (line->bytecode == bytecode)
			break;
	}
	return (struct report_frame){.name = method->name,
	                             .file = method->file,
	                             .line = best.line,
	                             .runtime = RUNTIME_JAVA};
}
