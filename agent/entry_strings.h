/* Copies of what a call's arguments point to, made at its entry in case it turns out to be slow:
 * by its return, the function may have changed or freed them. Freestanding. */
#pragma once
#include "agent/arena.h"
#include "agent/registers.h"

enum {
	ARGUMENT_WORDS = REGISTER_ARGUMENTS + SAVED_STACK_ARGUMENTS,
	PIECE_BYTES = 65, /* one more than a report shows, so that it can tell when there is more */
	THRESHOLD_BITS = 64 - ARGUMENT_WORDS,
	PIECES_PER_CALL = 8,
	CALLS_WITH_STRINGS = 32, /* in one thread at once */
};

struct memory_piece {
	uint64_t addr;
	uint32_t size;
	uint8_t bytes[PIECE_BYTES];
};

/* A thread's entry_strings leads to CALLS_WITH_STRINGS of these. */
struct entry_strings {
	uint32_t frame; /* the index of the frame that they were copied for */
	uint32_t count;
	struct memory_piece pieces[PIECES_PER_CALL];
};

/* The arena's slow_call_rules leads to one of these for each function id. */
struct slow_call_rule {
	uint64_t threshold_ns : THRESHOLD_BITS;
	uint64_t pointer_words : ARGUMENT_WORDS; /* a bit for each whose memory is to be copied */
};

static inline uint64_t argument_word(const struct saved_arguments *arguments, unsigned n)
{
	return n < REGISTER_ARGUMENTS ? arguments->integers[n]
	                              : arguments->stack[n - REGISTER_ARGUMENTS];
}
