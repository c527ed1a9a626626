/* A list of frames that a runtime keeps on the heap, as CPython does. Many of its stacks have the
 * same return addresses, so the agent tells them apart by a hash of this list. Freestanding. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum {
	FRAME_CHAIN_DEPTH = 512,
	FRAME_CHAIN_CODE_TAGS = 3,
};

/* One thread's. All zero if it has none. The short fields are offsets. */
struct frame_chain {
	uint64_t head;              /* the address of the pointer to the innermost frame */
	uint64_t proof_addr, proof; /* while this word is there, the list is still the thread's */
	uint16_t is_indirect, indirect; /* if so, `head` leads to where that pointer is */
	uint16_t previous, code, instruction;
	uint16_t owner,
	        first_codeless_owner; /* frames with such a byte are skipped, unless it is 0 */
	uint16_t code_name, code_file;
};

/* Reads a word of the target's, and gives 0 if there is none. */
typedef uint64_t frame_chain_reader(const void *context, uint64_t addr);

static inline uint64_t frame_chain_mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 29;
}

/* 0 if the list is not known, or is no longer the thread's. */
static inline __attribute__((always_inline)) uint64_t
frame_chain_hash(struct frame_chain chain, frame_chain_reader *read, const void *context)
{
	if (!chain.head || read(context, chain.proof_addr) != chain.proof)
		return 0;
	uint64_t frame = read(context, chain.head), hash = 0;

	if (frame && chain.is_indirect)
		frame = read(context, frame + chain.indirect);
	for (unsigned depth = 0; frame && depth < FRAME_CHAIN_DEPTH;
	     depth++, frame = read(context, frame + chain.previous)) {
		if (chain.first_codeless_owner &&
		    (uint8_t)read(context, frame + chain.owner) >= chain.first_codeless_owner)
			continue;
		uint64_t code =
		        read(context, frame + chain.code) & ~(uint64_t)FRAME_CHAIN_CODE_TAGS;

		/* Other code may come to have the same address, but hardly the same names too. */
		hash = frame_chain_mix(hash, code);
		hash = frame_chain_mix(hash, read(context, code + chain.code_name));
		hash = frame_chain_mix(hash, read(context, code + chain.code_file));
		hash = frame_chain_mix(hash, read(context, frame + chain.instruction));
	}
	return hash;
}
