#include "stacks/runtimes/python/objects.h"

#include <utf8proc.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "tracer/memory.h"

#define LASTING_NS (100 * NS_PER_MS)

enum {
	LETTERS_MAX = 1024, /* a longer name is cut */
	LINES_SIZE_MAX = 4 << 20,
	CODE_BYTES_MAX = 8 << 20, /* past that, all are forgotten and read again */
	CODE_BYTES = 256,         /* about what one takes, without its lines */
	INSTRUCTION_BYTES = 2,

	STRING_KIND_MASK = 7, /* the bytes of a letter */
	STRING_IS_COMPACT = 8,
	STRING_IS_ASCII = 16,
	REPLACEMENT_LETTER = 0xfffd,
};

static void free_code(struct python_code *code)
{
	if (!code)
		return;
	free(code->name);
	free(code->file);
	free(code->lines);
	free(code);
}

void python_reader_free(struct python_reader *reader)
{
	map_foreach (entry, &reader->codes)
		free_code(entry->value);
	map_free(&reader->codes);
	reader->code_bytes = 0;
}

void python_reader_expire(struct python_reader *reader)
{
	reader->generation++;
	if (reader->code_bytes > CODE_BYTES_MAX)
		python_reader_free(reader);
}

static bool read_all(const struct python_reader *reader, uint64_t addr, void *out, size_t size)
{
	return !size || memory_peek(reader->tid, addr, out, size) == size;
}

bool python_read_struct(const struct python_reader *reader, uint64_t addr,
                        struct python_struct *out)
{
	size_t size = addr && addr % sizeof(uint64_t) == 0
	                      ? memory_peek(reader->tid, addr, out, sizeof(*out))
	                      : 0;

	memset(out->bytes + size, 0, sizeof(*out) - size);
	return size;
}

bool python_read_word(const struct python_reader *reader, uint64_t addr, uint64_t *out)
{
	return read_all(reader, addr, out, sizeof(*out));
}

static char *to_utf8(const uint8_t *letters, size_t count, size_t width)
{
	struct buffer text = {0};

	for (size_t i = 0; i < count; i++) {
		utf8proc_uint8_t bytes[4];
		utf8proc_int32_t letter = 0;

		memcpy(&letter, letters + i * width, width);
		if (!letter || !utf8proc_codepoint_valid(letter))
			letter = REPLACEMENT_LETTER;
		buffer_add(&text, bytes, (size_t)utf8proc_encode_char(letter, bytes));
	}
	return buffer_take(&text);
}

/* The caller frees the text, which is NULL if there is no string at that address. */
static char *read_string(const struct python_reader *reader, uint64_t addr)
{
	const struct python_offsets *at = &reader->build.at;
	struct python_struct string;
	uint8_t letters[LETTERS_MAX * sizeof(uint32_t)];

	if (!python_read_struct(reader, addr, &string))
		return NULL;
	uint64_t state = python_word(&string, at->string_state) >> at->string_kind_bit;
	uint64_t length = python_word(&string, at->string_length);
	size_t width = state & STRING_KIND_MASK, count = MIN_OF(length, (uint64_t)LETTERS_MAX);
	uint32_t start = state & STRING_IS_ASCII ? at->string_ascii_data : at->string_wide_data;
	uint64_t data = state & STRING_IS_COMPACT ? addr + start
	                                          : python_word(&string, at->string_wide_data);

	if ((width != 1 && width != 2 && width != 4) || length > INT32_MAX)
		return NULL;
	if (data == addr + start && start + count * width <= sizeof(string))
		return to_utf8(string.bytes + start, count, width);
	return read_all(reader, data, letters, count * width) ? to_utf8(letters, count, width)
	                                                      : NULL;
}

static bool read_lines(const struct python_reader *reader, struct python_code *code)
{
	const struct python_offsets *at = &reader->build.at;
	uint64_t size;

	if (!python_read_word(reader, code->marks.lines + at->object_size, &size) ||
	    size > INT32_MAX)
		return false;
	code->lines_size = MIN_OF(size, (uint64_t)LINES_SIZE_MAX);
	code->lines = mem_resize(NULL, code->lines_size + 1, 1);
	return read_all(reader, code->marks.lines + at->bytes_data, code->lines, code->lines_size);
}

/* The type is known by its name, since the loader may have moved it into the program. */
static bool is_code_type(struct python_reader *reader, uint64_t type)
{
	static const char wanted[] = "code";
	char name[sizeof(wanted)];
	uint64_t addr;

	if (!reader->code_type &&
	    python_read_word(reader, type + reader->build.at.type_name, &addr) &&
	    read_all(reader, addr, name, sizeof(name)) && memcmp(name, wanted, sizeof(name)) == 0)
		reader->code_type = type;
	return type && type == reader->code_type;
}

static struct python_code_marks marks_of(const struct python_offsets *at,
                                         const struct python_struct *object)
{
	return (struct python_code_marks){
	        .name = python_word(object, at->code_name),
	        .file = python_word(object, at->code_file),
	        .lines = python_word(object, at->code_lines),
	        .size = at->code_instructions
	                        ? python_word(object, at->object_size) * INSTRUCTION_BYTES
	                        : 0,
	        .first_line = (uint32_t)python_word(object, at->code_first_line)};
}

/* Takes over the name. */
static struct python_code *add_code(struct python_reader *reader, uint64_t addr,
                                    struct python_code_marks marks, char *name)
{
	struct python_code *code = mem_zalloc(sizeof(*code));

	*code = (struct python_code){.name = name,
	                             .file = read_string(reader, marks.file),
	                             .marks = marks,
	                             .found_ns = clock_now_ns()};
	free_code(map_remove(&reader->codes, addr));
	if (!code->name || !code->file || !read_lines(reader, code)) {
		free_code(code);
		return NULL;
	}
	map_put(&reader->codes, addr, code);
	reader->code_bytes += CODE_BYTES + code->lines_size;
	return code;
}

const struct python_code *python_read_code(struct python_reader *reader, uint64_t addr)
{
	const struct python_offsets *at = &reader->build.at;
	struct python_code *code = map_get(&reader->codes, addr);
	struct python_struct object;

	if (code && code->generation == reader->generation)
		return code;
	if (!python_read_struct(reader, addr, &object) ||
	    !is_code_type(reader, python_word(&object, at->object_type))) {
		if (code)
			code->found_ns = code->checked_ns = clock_now_ns();
		return NULL;
	}
	struct python_code_marks marks = marks_of(at, &object);

	/* Code that is made and freed in a loop can get all the same addresses for another name. */
	char *name = read_string(reader, marks.name);

	if (code && name && memcmp(&marks, &code->marks, sizeof(marks)) == 0 &&
	    strcmp(name, code->name) == 0)
		free(name);
	else
		code = add_code(reader, addr, marks, name);
	if (code) {
		code->flags = (uint32_t)python_word(&object, at->code_flags);
		code->checked_ns = clock_now_ns();
		code->generation = reader->generation;
	}
	return code;
}

const struct python_code *python_recall_code(struct python_reader *reader, uint64_t addr)
{
	const struct python_code *code = map_get(&reader->codes, addr);

	return code && code->checked_ns > code->found_ns + LASTING_NS
	               ? code
	               : python_read_code(reader, addr);
}
