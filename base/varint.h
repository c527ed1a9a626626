/* Numbers of variable length, as in Protocol Buffers: seven bits to a byte, the lowest first, with
 * the top bit set in every byte but the last. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

enum {
	VARINT_SIZE_MAX = 10
};

/* Returns the end of what it wrote. */
static inline uint8_t *varint_encode(uint8_t *at, uint64_t number)
{
	for (; number >= 0x80; number >>= 7)
		*at++ = (uint8_t)(number | 0x80);
	*at++ = (uint8_t)number;
	return at;
}

static inline void varint_add(struct buffer *out, uint64_t number)
{
	uint8_t bytes[VARINT_SIZE_MAX];

	buffer_add(out, bytes, (size_t)(varint_encode(bytes, number) - bytes));
}

/* Moves *at past one number. Fails if the number is too long, or is cut off by `end`. */
static inline bool varint_decode(const uint8_t **at, const uint8_t *end, uint64_t *number)
{
	*number = 0;
	for (unsigned shift = 0; shift < 64 && *at < end; shift += 7) {
		uint8_t byte = *(*at)++;

		*number |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return true;
	}
	return false;
}
