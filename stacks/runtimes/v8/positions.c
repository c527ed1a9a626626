#include "stacks/runtimes/v8/positions.h"

#include "base/buffer.h"

/* The bytecodes that widen the next one's operands: Wide, ExtraWide and the debugger's pair. */
enum {
	PREFIX_COUNT = 4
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

uint64_t v8_position_at(const v8_position_vec *positions, uint64_t offset)
{
	const struct v8_position *found = vec_floor(positions, offset, offset);

	return found ? found->position : V8_NO_POSITION;
}
