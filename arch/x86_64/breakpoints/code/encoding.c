#include "arch/x86_64/breakpoints/code/encoding.h"

#include <string.h>

#include "breakpoints/code/instruction.h"

enum {
	PREFIX_VEX2 = 0xc5,
	PREFIX_VEX3 = 0xc4,
	PREFIX_EVEX = 0x62,
	PREFIX_REX = 0x40,
	PREFIX_REX2 = 0xd5,
	PREFIX_ADDRESS_SIZE = 0x67,
	ESCAPE = 0x0f,
	REX2_ESCAPED = 0x80,
	REX2_HIGH_BASE_OR_INDEX = 0x30,
	NO_RULE = -1,
};

enum opcode_map {
	MAP_0F = 1,
	MAP_0F38,
	MAP_0F3A,
	MAP_APX, /* older instructions, in EVEX */
	MAP_5,
	MAP_6,
	MAP_7,
};

/* What comes before the ModRM byte. */
struct opcode {
	size_t at;
	enum opcode_map map;
	bool is_16_bit;
};

static bool is_among(uint8_t byte, const char *bytes)
{
	return byte && strchr(bytes, byte);
}

static size_t count_prefixes(const uint8_t *bytes, size_t available)
{
	size_t count = 0;

	while (count < available &&
	       is_among(bytes[count], "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"))
		count++;
	return count;
}

static bool find_opcode(const uint8_t *bytes, size_t at, struct opcode *out)
{
	const uint8_t *prefix = bytes + at;

	if (*prefix == PREFIX_VEX2)
		*out = (struct opcode){at + 2, MAP_0F, false};
	else if (*prefix == PREFIX_VEX3 && (prefix[1] & 0x1f) != MAP_APX)
		*out = (struct opcode){at + 3, prefix[1] & 0x1f, false};
	else if (*prefix == PREFIX_EVEX)
		*out = (struct opcode){at + 4, prefix[1] & 7, (prefix[2] & 0x83) == 1};
	else if ((*prefix & 0xf0) == PREFIX_REX && prefix[1] == ESCAPE)
		return find_opcode(bytes, at + 1, out);
	else if (*prefix == ESCAPE && (prefix[1] == 0x38 || prefix[1] == 0x3a))
		*out = (struct opcode){at + 2, prefix[1] == 0x38 ? MAP_0F38 : MAP_0F3A, false};
	else
		return false;
	return true;
}

static int immediate_size(const struct opcode *opcode, uint8_t code, uint8_t modrm)
{
	bool is_test = (modrm >> 3 & 7) < 2;

	switch (opcode->map) {
	case MAP_0F:
		return code == 0x77 ? NO_RULE : is_among(code, "\x70\x71\x72\x73\xc2\xc4\xc5\xc6");
	case MAP_0F38:
	case MAP_5:
	case MAP_6:
		return 0;
	case MAP_0F3A:
		return 1;
	case MAP_APX:
		if (code == 0x69 || code == 0x81 || (code == 0xf7 && is_test))
			return opcode->is_16_bit ? 2 : 4;
		return is_among(code, "\x24\x2c\x6b\x80\x83\xc0\xc1") || (code == 0xf6 && is_test);
	case MAP_7:
		return code == 0xf6 || code == 0xf8 ? 4 : NO_RULE;
	default:
		return NO_RULE;
	}
}

bool encoding_measure(const uint8_t *given, size_t available, struct encoding *out)
{
	uint8_t bytes[2 * LONGEST_INSTRUCTION] = {0};
	struct opcode opcode;

	available = available < LONGEST_INSTRUCTION ? available : LONGEST_INSTRUCTION;
	memcpy(bytes, given, available);
	size_t prefixes = count_prefixes(bytes, available);

	if (!find_opcode(bytes, prefixes, &opcode))
		return false;
	size_t at = opcode.at + 1;
	uint8_t modrm = bytes[at++], mode = modrm >> 6, base = modrm & 7;
	int immediate = immediate_size(&opcode, bytes[opcode.at], modrm);
	bool is_relative = mode == 0 && base == 5;

	if (mode != 3 && base == 4)
		base = bytes[at++] & 7;
	*out = (struct encoding){.displacement_at = is_relative ? (uint8_t)at : 0};
	at += mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;
	out->size = (uint8_t)(at + (size_t)immediate);
	return immediate != NO_RULE && out->size <= available &&
	       !(is_relative && memchr(bytes, PREFIX_ADDRESS_SIZE, prefixes));
}

bool encoding_replace_rex2(uint8_t *bytes, size_t available, bool *changed)
{
	size_t at = count_prefixes(bytes, available);

	if (at + 2 >= available || bytes[at] != PREFIX_REX2)
		return false;
	uint8_t payload = bytes[at + 1], row = bytes[at + 2] >> 4;
	bool is_escaped = payload & REX2_ESCAPED;

	/* APX reserves these rows. One of them holds its jump to a 64-bit address. */
	if (is_escaped ? row == 3 || row == 8 : row == 4 || row == 7 || row == 0xa || row == 0xe)
		return false;
	*changed = payload & REX2_HIGH_BASE_OR_INDEX;
	bytes[at] = PREFIX_REX | (payload & 0xf);
	bytes[at + 1] = is_escaped ? ESCAPE : bytes[at]; /* of two REX prefixes, the last counts */
	return true;
}
