/* Decodes V8's tables from offsets in code to places in the source. It works on plain bytes. */
#pragma once
#include "base/vec.h"
#include "stacks/runtimes/v8/version.h"

struct buffer;

/* A position is a word with two fields, each of which is -1 if there is none. */
enum {
	V8_NO_POSITION = 0
};

/* The index of a character in the script. */
static inline int32_t v8_position_character(uint64_t position)
{
	return position & 1 ? -1 : (int32_t)(position >> 1 & 0x3fffffff) - 1;
}

/* Which of an optimised function's inlined calls the position is inside. */
static inline int32_t v8_position_inlining(uint64_t position)
{
	return (int32_t)(position >> 31 & 0xffff) - 1;
}

struct v8_position {
	uint64_t offset, position;
};

typedef VEC(struct v8_position) v8_position_vec; /* by offset */

void v8_positions_decode(const struct buffer *table, v8_position_vec *out);

/* Baseline code has only a table of how much code each bytecode became. This joins it with the
 * bytecode's positions. The first entry is where the prologue ends. */
void v8_positions_of_baseline(const struct v8_version *version, const struct buffer *table,
                              const struct buffer *bytecode, const v8_position_vec *of_bytecode,
                              v8_position_vec *out);

/* Maglev's code has no table, and only its calls have positions. Each call's safepoint names an
 * exit to the interpreter, and the relocations have each exit's position. */
void v8_positions_of_maglev(const struct v8_version *version, const struct buffer *safepoints,
                            const struct buffer *relocations, v8_position_vec *out);

uint64_t v8_position_at(const v8_position_vec *positions, uint64_t offset); /* or V8_NO_POSITION */
