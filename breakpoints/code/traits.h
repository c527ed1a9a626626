/* What an instruction does, as far as that tells of the source that it came from. A port supplies
 * the function. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct instruction_traits {
	uint16_t operation; /* the same for two instructions that differ only in their operands */
	bool only_moves;    /* a constant, or a value between registers and the stack */
	bool stores;        /* to memory other than the stack */
	bool is_vector;     /* it computes or stores several values at once */
	bool is_loop;       /* it repeats itself */
};

struct instruction_traits instruction_traits(const uint8_t *bytes, size_t size);
