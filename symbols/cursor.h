/* Reads little-endian values from bytes that cannot be trusted. A read past the end gives 0 and
 * sets `failed` for good, so one check after a run of reads is enough. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct cursor {
	const uint8_t *bytes;
	size_t size, at;
	uint64_t addr; /* the address of bytes[0] */
	bool failed;
};

static inline struct cursor cursor_over(const void *bytes, size_t size, uint64_t addr)
{
	return (struct cursor){.bytes = bytes, .size = bytes ? size : 0, .addr = addr};
}

static inline bool cursor_more(const struct cursor *cursor)
{
	return !cursor->failed && cursor->at < cursor->size;
}

static inline void cursor_seek(struct cursor *cursor, uint64_t at)
{
	if (at > cursor->size)
		cursor->failed = true;
	else
		cursor->at = at;
}

/* The next size bytes, or NULL. */
static inline const uint8_t *cursor_take(struct cursor *cursor, uint64_t size)
{
	if (cursor->failed || !cursor->bytes || size > cursor->size - cursor->at) {
		cursor->failed = true;
		return NULL;
	}
	cursor->at += size;
	return cursor->bytes + (cursor->at - size);
}

/* A cursor over the next size bytes alone. */
static inline struct cursor cursor_split(struct cursor *cursor, uint64_t size)
{
	uint64_t addr = cursor->addr + cursor->at;
	struct cursor part = cursor_over(cursor_take(cursor, size), size, addr);

	part.failed = cursor->failed;
	return part;
}

/* size is 8 at most. */
static inline uint64_t cursor_uint(struct cursor *cursor, size_t size)
{
	const uint8_t *bytes = cursor_take(cursor, size);
	uint64_t value = 0;

	if (bytes)
		memcpy(&value, bytes, size);
	return value;
}

static inline uint64_t cursor_leb(struct cursor *cursor, bool is_signed)
{
	uint64_t value = 0, shift = 0, byte;

	do {
		byte = cursor_uint(cursor, 1);
		if (shift < 64)
			value |= (byte & 0x7f) << shift;
		shift += 7;
	} while (byte & 0x80);
	if (is_signed && shift < 64 && (byte & 0x40))
		value |= ~UINT64_C(0) << shift;
	return value;
}

static inline uint64_t cursor_uleb(struct cursor *cursor)
{
	return cursor_leb(cursor, false);
}

/* A string that ends inside the bytes; "" on failure. */
static inline const char *cursor_string(struct cursor *cursor)
{
	size_t length = 0;

	if (cursor->bytes && cursor_more(cursor))
		length = strnlen((const char *)cursor->bytes + cursor->at,
		                 cursor->size - cursor->at);
	const char *text = (const char *)cursor_take(cursor, length + 1);

	return text ? text : "";
}
