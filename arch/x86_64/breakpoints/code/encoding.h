/* Instructions that are newer than the decoder. Their encodings follow rules that give the length
 * and say that control goes on to the next one, which is enough to probe around them. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct encoding {
	uint8_t size;
	uint8_t displacement_at; /* where 32 bits relative to rip are, or 0 */
};

/* For VEX, EVEX and the three-byte opcodes. False for anything else. */
bool encoding_measure(const uint8_t *bytes, size_t available, struct encoding *out);

/* Rewrites an instruction that has APX's REX2 prefix as an older one of the same length and form.
 * *changed says whether that addresses through other registers. False if it has no such prefix, or
 * no such twin. */
bool encoding_replace_rex2(uint8_t *bytes, size_t available, bool *changed);
