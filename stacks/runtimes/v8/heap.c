#include "stacks/runtimes/v8/heap.h"

#include <string.h>
#include <utf8proc.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "stacks/runtime.h"

enum {
	READ_COST = 1024, /* a read takes about as long as copying so many bytes */
	ARRAY_SIZE_MAX = 4 << 20,
	NAME_LENGTH_MAX = 1024,
	SOURCE_LENGTH_MAX = 32 << 20,
	STRING_DEPTH_MAX = 64,
	CHUNK_SIZE = 16 << 10,

	/* The bits of a string's instance type. */
	FIRST_OTHER_TYPE = 128,
	FORM_MASK = 7,
	FORM_FLAT = 0,
	FORM_PAIR = 1,
	FORM_EXTERNAL = 2,
	FORM_SLICE = 3,
	FORM_ALIAS = 5,
	IS_ONE_BYTE = 8,
	IS_UNCACHED = 16, /* an external string that has no pointer to its characters */

	STRING_LENGTH = 12,
	STRING_FIRST = 16,
	STRING_SECOND = 24,
};

typedef VEC(uint16_t) utf16_vec;

bool v8_read(struct v8_heap *heap, uint64_t addr, void *out, size_t size)
{
	if (size + READ_COST > heap->budget)
		return false;
	heap->budget -= size + READ_COST;
	return runtime_read(heap->copy, addr, out, size);
}

bool v8_read_fields(struct v8_heap *heap, uint64_t object, size_t offset, void *out, size_t size)
{
	return v8_is_pointer(object) && v8_read(heap, object - 1 + offset, out, size);
}

uint64_t v8_field(struct v8_heap *heap, uint64_t object, size_t offset)
{
	uint64_t word;

	return v8_read_fields(heap, object, offset, &word, sizeof(word)) ? word : 0;
}

int v8_type_of_map(struct v8_heap *heap, uint64_t map)
{
	uint16_t type;

	return v8_read_fields(heap, map, V8_MAP_TYPE, &type, sizeof(type)) ? type : V8_NO_TYPE;
}

int v8_type_of(struct v8_heap *heap, uint64_t object)
{
	return v8_type_of_map(heap, v8_field(heap, object, 0));
}

bool v8_read_into(struct v8_heap *heap, uint64_t addr, size_t size, struct buffer *out)
{
	if (size > ARRAY_SIZE_MAX)
		return false;
	char *bytes = mem_resize(NULL, size + 1, 1);
	bool is_read = !size || v8_read(heap, addr, bytes, size);

	if (is_read)
		buffer_add(out, bytes, size);
	free(bytes);
	return is_read;
}

bool v8_read_bytes(struct v8_heap *heap, uint64_t array, struct buffer *out)
{
	int type = v8_type_of(heap, array);

	if (type <= 0 ||
	    (type != heap->version->bytes_type && type != heap->version->trusted_bytes_type))
		return false;
	uint32_t size = (uint32_t)v8_integer(v8_field(heap, array, V8_ARRAY_LENGTH));

	return v8_read_into(heap, array - 1 + V8_ARRAY_ITEMS, size, out);
}

/* ---- Strings ---- */

static bool is_string_type(int type)
{
	return type != V8_NO_TYPE && type < FIRST_OTHER_TYPE;
}

static bool is_string(struct v8_heap *heap, uint64_t object)
{
	return is_string_type(v8_type_of(heap, object));
}

static bool read_length(struct v8_heap *heap, uint64_t string, uint32_t *length)
{
	return v8_read_fields(heap, string, STRING_LENGTH, length, sizeof(*length));
}

static bool add_flat(struct v8_heap *heap, uint64_t characters, int type, size_t from, size_t count,
                     utf16_vec *out)
{
	uint8_t chunk[CHUNK_SIZE];

	vec_reserve(out, out->count + count);
	if (!(type & IS_ONE_BYTE)) {
		out->count += count;
		return v8_read(heap, characters + 2 * from, out->items + out->count - count,
		               2 * count);
	}
	for (size_t size; count; from += size, count -= size) {
		size = MIN_OF(count, sizeof(chunk));
		if (!v8_read(heap, characters + from, chunk, size))
			return false;
		for (size_t i = 0; i < size; i++)
			out->items[out->count++] = chunk[i];
	}
	return true;
}

/* Appends `count` characters of a string, which may be made of other strings. */
static bool add_characters(struct v8_heap *heap, uint64_t string, size_t from, size_t count,
                           unsigned depth, utf16_vec *out)
{
	uint32_t length;

	if (!count)
		return true;
	int type = v8_type_of(heap, string);

	if (depth++ == STRING_DEPTH_MAX || !is_string_type(type) ||
	    !read_length(heap, string, &length) || from + count > length)
		return false;
	if ((type & FORM_MASK) == FORM_FLAT)
		return add_flat(heap, string - 1 + STRING_FIRST, type, from, count, out);
	uint64_t first = v8_field(heap, string, STRING_FIRST);
	uint64_t second = v8_field(heap, string, STRING_SECOND);

	switch (type & FORM_MASK) {
	case FORM_EXTERNAL:
		return !(type & IS_UNCACHED) && add_flat(heap, second, type, from, count, out);
	case FORM_ALIAS:
		return add_characters(heap, first, from, count, depth, out);
	case FORM_SLICE:
		return add_characters(heap, first, from + (uint32_t)v8_integer(second), count,
		                      depth, out);
	case FORM_PAIR:
		if (!read_length(heap, first, &length))
			return false;
		size_t in_first = from < length ? MIN_OF(count, length - from) : 0;

		return add_characters(heap, first, from, in_first, depth, out) &&
		       add_characters(heap, second, from + in_first - length, count - in_first,
		                      depth, out);
	default:
		return false;
	}
}

static bool is_surrogate(int32_t unit, int32_t first)
{
	return (unit & 0xfc00) == first;
}

char *v8_read_string(struct v8_heap *heap, uint64_t string)
{
	utf16_vec units = {0};
	struct buffer text = {0};
	uint32_t length;
	bool is_read = is_string(heap, string) && read_length(heap, string, &length) &&
	               add_characters(heap, string, 0, MIN_OF(length, NAME_LENGTH_MAX), 0, &units);

	for (size_t i = 0; is_read && i < units.count; i++) {
		int32_t character = units.items[i];
		uint8_t bytes[4];

		if (is_surrogate(character, 0xd800) && i + 1 < units.count &&
		    is_surrogate(units.items[i + 1], 0xdc00))
			character =
			        0x10000 + ((character & 0x3ff) << 10) + (units.items[++i] & 0x3ff);
		if (!character || !utf8proc_codepoint_valid(character))
			character = 0xfffd;
		buffer_add(&text, bytes, (size_t)utf8proc_encode_char(character, bytes));
	}
	vec_free(&units);
	return is_read ? buffer_take(&text) : NULL;
}

bool v8_read_line_starts(struct v8_heap *heap, uint64_t string, address_vec *out)
{
	utf16_vec units = {0};
	uint32_t length;
	bool is_read = read_length(heap, string, &length) && length <= SOURCE_LENGTH_MAX &&
	               add_characters(heap, string, 0, length, 0, &units);

	if (is_read)
		vec_push(out, 0);
	for (size_t i = 0; is_read && i < units.count; i++) {
		uint16_t unit = units.items[i];

		if (unit == '\n' || unit == 0x2028 || unit == 0x2029 ||
		    (unit == '\r' && (i + 1 == units.count || units.items[i + 1] != '\n')))
			vec_push(out, i + 1);
	}
	vec_free(&units);
	return is_read;
}
