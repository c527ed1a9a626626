#include "stacks/runtimes/v8/positions.h"

#include "base/buffer.h"
#include "base/map.h"

enum {
	PREFIX_COUNT = 4, /* the bytecodes that widen the next one's operands come first */
	SAFEPOINTS_HEADER_SIZE = 16,

	/* An exit has four relocations with consecutive tags. Each is its tag, a byte for the
	 * distance from the one before, and a value. These are the offsets of the tags. */
	EXIT_CHARACTER = 0,
	EXIT_INLINING = 6,
	EXIT_REASON = 12,
	EXIT_NUMBER = 15,
	EXIT_SIZE = 21,
	TAG_STEP = 4,
	TAG_HAS_VALUE = 3,
};

/* Seven bits to a byte, the lowest first. */
static bool next_number(const struct buffer *table, size_t *at, uint64_t *number)
{
	*number = 0;
	for (unsigned shift = 0; shift < 64 && *at < table->size; shift += 7) {
		uint8_t byte = (uint8_t)table->data[(*at)++];

		*number |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return true;
	}
	return false;
}

/* Each entry is two differences, with the sign in the lowest bit. An offset only grows, so its sign
 * is free to tell a statement from an expression. Offsets start at -1, the function's entry. */
void v8_positions_decode(const struct buffer *table, v8_position_vec *out)
{
	uint64_t offset_plus_one = 0, position = 0, step, change;

	for (size_t at = 0; next_number(table, &at, &step) && next_number(table, &at, &change);) {
		offset_plus_one += (uint32_t)(step >> 1);
		position += (change >> 1) ^ -(change & 1);
		vec_push(out, (struct v8_position){offset_plus_one - !!offset_plus_one, position});
	}
}

/* 0 if there is no valid bytecode there. */
static size_t bytecode_size(const struct v8_version *version, const struct buffer *bytecode,
                            size_t at)
{
	const uint8_t *bytes = (const uint8_t *)bytecode->data;
	size_t count = (size_t)version->release.bytecode_count;

	if (at >= bytecode->size)
		return 0;
	bool has_prefix = bytes[at] < PREFIX_COUNT;
	size_t scale = has_prefix ? 1 + bytes[at] % 2 : 0;

	at += has_prefix;
	if (at >= bytecode->size || bytes[at] >= count)
		return 0;
	return has_prefix + version->bytecode_sizes[scale * count + bytes[at]];
}

void v8_positions_of_baseline(const struct v8_version *version, const struct buffer *table,
                              const struct buffer *bytecode, const v8_position_vec *of_bytecode,
                              v8_position_vec *out)
{
	uint64_t offset = 0, step;

	for (size_t at = 0, next = 0, size = 1; size && next_number(table, &at, &step);
	     next += size) {
		size = bytecode_size(version, bytecode, next);
		uint64_t position = size ? v8_position_at(of_bytecode, next) : V8_NO_POSITION;

		offset += (uint32_t)step;
		if (!out->count || vec_last(out)->position != position)
			vec_push(out, (struct v8_position){offset, position});
	}
}

/* The lowest byte is first, and each next one is `step` away. */
static uint32_t number_at(const uint8_t *bytes, size_t size, int step)
{
	uint32_t number = 0;

	for (size_t i = 0; i < size && i < sizeof(number); i++)
		number |= (uint32_t)bytes[(ptrdiff_t)i * step] << 8 * i;
	return number;
}

/* Maps each exit's number, from 1 up, to its position. Relocations are written backwards. */
static void find_exits(const struct buffer *relocations, struct map *out)
{
	for (size_t end = relocations->size; end >= EXIT_SIZE; end--) {
		const uint8_t *at = (const uint8_t *)relocations->data + end - 1;
		int tag = at[-EXIT_CHARACTER];

		if (tag % TAG_STEP != TAG_HAS_VALUE || at[-EXIT_INLINING] != tag + TAG_STEP ||
		    at[-EXIT_REASON] != tag + 2 * TAG_STEP ||
		    at[-EXIT_NUMBER] != tag + 3 * TAG_STEP || at[-EXIT_INLINING - 1] ||
		    at[-EXIT_REASON - 1] || at[-EXIT_NUMBER - 1])
			continue;
		uint64_t character = (number_at(at - EXIT_CHARACTER - 2, 4, -1) + 1) & 0x3fffffff;
		uint64_t inlining = (number_at(at - EXIT_INLINING - 2, 4, -1) + 1) & 0xffff;

		if (character)
			map_put(out, number_at(at - EXIT_NUMBER - 2, 4, -1) + 1,
			        (void *)(uintptr_t)(character << 1 | inlining << 31));
	}
}

/* Gives a position to just the last byte of the call that returns to that offset. */
static void add_call(v8_position_vec *out, uint64_t offset, uint64_t position)
{
	vec_push(out, (struct v8_position){offset - 1, position});
	vec_push(out, (struct v8_position){offset, V8_NO_POSITION});
}

void v8_positions_of_maglev(const struct v8_version *version, const struct buffer *safepoints,
                            const struct buffer *relocations, v8_position_vec *out)
{
	const uint8_t *bytes = (const uint8_t *)safepoints->data;
	struct map exits = {0};

	if (safepoints->size < SAFEPOINTS_HEADER_SIZE)
		return;
	const uint8_t *header = bytes + (version->release.major >= 13 ? 4 : 0);
	uint32_t count = number_at(header, 4, 1), sizes = number_at(header + 4, 4, 1);
	size_t offset_size = sizes >> 4 & 7, exit_size = sizes >> 7 & 7;
	size_t entry_size = 2 * offset_size + exit_size + 1 + (sizes >> 1 & 7);

	if (sizes & 1) /* the entries name exits */
		find_exits(relocations, &exits);
	for (size_t at = SAFEPOINTS_HEADER_SIZE; count-- && at + entry_size <= safepoints->size;
	     at += entry_size) {
		const uint8_t *exit = bytes + at + offset_size;
		uint64_t position = (uintptr_t)map_get(&exits, number_at(exit, exit_size, 1));

		if (!position)
			continue;
		add_call(out, number_at(bytes + at, offset_size, 1), position);
		/* Once the code is discarded, the call returns to the exit itself. */
		add_call(out, number_at(exit + exit_size, offset_size, 1) - 1, position);
	}
	vec_sort(out, address_compare);
	map_free(&exits);
}

uint64_t v8_position_at(const v8_position_vec *positions, uint64_t offset)
{
	const struct v8_position *found = vec_floor(positions, offset, offset);

	return found ? found->position : V8_NO_POSITION;
}
