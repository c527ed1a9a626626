/* A walk over a function's instructions, with their operands. */
#pragma once
#include <Zydis/Zydis.h>
#include <stdbool.h>
#include <stdint.h>

struct image;

struct decoding {
	uint64_t addr; /* of the instruction at hand */
	ZydisDecodedInstruction instruction;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];

	ZydisDecoder decoder;
	const uint8_t *bytes;
	size_t left;
};

/* Stands before the instruction at `start`. */
struct decoding decoding_begin(struct image *img, uint64_t start, uint64_t end);

/* False at the end, or at bytes that are no instruction. */
bool decoding_next(struct decoding *at);

/* Whether control can run on to the next instruction. */
bool decoding_goes_on(const struct decoding *at);
