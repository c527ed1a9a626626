/* A list of frames (stats/frame_chain.h) as it was at an event, for a thread that has run on since.
 * BPF copies it. The first piece is at the list's head. Freestanding. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct stack_copy;

enum {
	CHAIN_PIECE_BYTES = 112, /* of a frame, which has all that is read within these */
	CHAIN_PIECES_MAX = 192,
};

struct chain_piece {
	uint64_t addr;
	uint8_t bytes[CHAIN_PIECE_BYTES];
};

struct chain_copy {
	const struct chain_piece *pieces;
	size_t count;
};

static inline const struct chain_piece *chain_copy_find(const struct chain_copy *chain,
                                                        uint64_t addr)
{
	for (size_t i = 0; i < chain->count; i++)
		if (chain->pieces[i].addr == addr)
			return &chain->pieces[i];
	return NULL;
}

/* As runtimes_copy, from such a list. */
void runtimes_copy_from_chain(struct stack_copy *copy, const struct chain_copy *chain);
