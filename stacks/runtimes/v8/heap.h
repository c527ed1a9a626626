/* Reads V8's objects out of a running process.
 *
 * A word of the heap is a small integer or a tagged pointer. The collector may have moved or freed
 * what a pointer meant, so a read can give anything. */
#pragma once
#include <stddef.h>

#include "base/vec.h"
#include "stacks/runtimes/v8/version.h"

struct buffer;
struct stack_copy;

/* The heap as one stack sees it. */
struct v8_heap {
	const struct v8_version *version;
	const struct stack_copy *copy;
	size_t budget; /* in bytes; reads fail once it is spent, which bounds the work on a stack */
};

enum {
	V8_NO_TYPE = -1
};

static inline bool v8_is_pointer(uint64_t word)
{
	return (word & 7) == 1 && word >> 16 && !(word >> 56);
}

static inline bool v8_is_integer(uint64_t word)
{
	return !(uint32_t)word;
}

static inline int32_t v8_integer(uint64_t word)
{
	return (int32_t)(word >> 32);
}

bool v8_read(struct v8_heap *heap, uint64_t addr, void *out, size_t size);

/* Reads from an object, by its tagged pointer. */
bool v8_read_fields(struct v8_heap *heap, uint64_t object, size_t offset, void *out, size_t size);
uint64_t v8_field(struct v8_heap *heap, uint64_t object, size_t offset); /* 0 if unreadable */

int v8_type_of_map(struct v8_heap *heap, uint64_t map); /* or V8_NO_TYPE */
int v8_type_of(struct v8_heap *heap, uint64_t object);  /* likewise */

/* Appends `size` bytes, or else nothing. */
bool v8_read_into(struct v8_heap *heap, uint64_t addr, size_t size, struct buffer *out);

/* Appends the contents of a ByteArray. */
bool v8_read_bytes(struct v8_heap *heap, uint64_t array, struct buffer *out);

/* The start of a string as UTF-8, which the caller frees; NULL if it cannot be read. */
char *v8_read_string(struct v8_heap *heap, uint64_t string);

/* Appends the position at which each line of a string starts. */
bool v8_read_line_starts(struct v8_heap *heap, uint64_t string, address_vec *out);
