/* The records of Go's own table of functions. Private to symbols/. */
#pragma once
#include "symbols/go_table.h"
#include "symbols/image_private.h"

struct go_function {
	uint64_t addr;
	const char *name;
	struct cursor record, frame_sizes;
	uint8_t flags;
};

static inline struct cursor go_tail(struct cursor cursor, uint64_t offset)
{
	cursor_seek(&cursor, offset);
	return cursor_split(&cursor, cursor.size - cursor.at);
}

struct go_function go_function_at_index(const struct go_table *go, uint64_t index);
bool go_function_at(struct image *img, uint64_t addr, struct go_function *function);

/* A table of values is a run of (change in value, bytes of code) pairs, from the function's
 * `start`. Walks it to the pair that covers addr and returns true, or to its end. Either way *end
 * is where that pair ends. */
bool go_walk_values(struct cursor values, uint64_t start, uint64_t addr, uint64_t *value,
                    uint64_t *end);

/* Reads a pointer as a link-time address. */
uint64_t go_pointer_at(struct image *img, uint64_t addr);

/* The address of the runtime's record of the module, or 0. */
uint64_t go_find_module(struct image *img, const struct go_table *go);
