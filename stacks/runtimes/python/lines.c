#include "stacks/runtimes/python/lines.h"

#include <stdbool.h>

enum {
	INSTRUCTION_BYTES = 2,
	NO_LINE_IN_PAIR = -128,

	/* From 3.11, only an entry's first byte has its top bit set. It also has the entry's form,
	 * and how many instructions it covers. */
	ENTRY_START = 0x80,
	FORM_SAME_LINE = 10, /* the next two forms go one and two lines further */
	FORM_NO_COLUMNS = 13,
	FORM_LONG = 14,
	FORM_NO_LINE = 15,
	NUMBER_BITS = 6,
	NUMBER_GOES_ON = 1 << NUMBER_BITS,
};

/* In 3.9, each pair of bytes leads to the start of a line. */
static uint32_t line_by_starts(const uint8_t *table, size_t size, uint32_t line, uint64_t offset)
{
	uint64_t start = 0;

	for (size_t i = 0; i + 1 < size && (start += table[i]) <= offset; i += 2)
		line += (uint32_t)(int8_t)table[i + 1];
	return line;
}

/* In 3.10, each pair is a range of instructions. */
static uint32_t line_by_ranges(const uint8_t *table, size_t size, uint32_t line, uint64_t offset)
{
	uint64_t end = 0;

	for (size_t i = 0; i + 1 < size; i += 2) {
		bool has_line = (int8_t)table[i + 1] != NO_LINE_IN_PAIR;

		line += has_line ? (uint32_t)(int8_t)table[i + 1] : 0;
		end += table[i];
		if (offset < end)
			return has_line ? line : 0;
	}
	return 0;
}

/* The lowest bit is the sign. */
static uint32_t read_signed(const uint8_t *bytes, size_t size)
{
	uint32_t value = 0;

	for (size_t i = 0; i < size && i * NUMBER_BITS < 32; i++) {
		value |= (uint32_t)(bytes[i] % NUMBER_GOES_ON) << i * NUMBER_BITS;
		if (!(bytes[i] & NUMBER_GOES_ON))
			break;
	}
	return value & 1 ? -(value >> 1) : value >> 1;
}

static uint32_t line_by_entries(const uint8_t *table, size_t size, uint32_t line, uint64_t offset)
{
	uint64_t end = 0;

	for (size_t i = 0; i < size; i++) {
		if (!(table[i] & ENTRY_START))
			continue;
		unsigned form = table[i] >> 3 & 15;

		if (form == FORM_NO_COLUMNS || form == FORM_LONG)
			line += read_signed(table + i + 1, size - i - 1);
		else if (form >= FORM_SAME_LINE && form != FORM_NO_LINE)
			line += form - FORM_SAME_LINE;
		end += (uint64_t)((table[i] & 7) + 1) * INSTRUCTION_BYTES;
		if (offset < end)
			return form == FORM_NO_LINE ? 0 : line;
	}
	return 0;
}

uint32_t python_line_at(unsigned minor, const uint8_t *table, size_t size, uint32_t first_line,
                        uint64_t offset)
{
	uint32_t line = minor == 9    ? line_by_starts(table, size, first_line, offset)
	                : minor == 10 ? line_by_ranges(table, size, first_line, offset)
	                              : line_by_entries(table, size, first_line, offset);

	return line <= INT32_MAX ? line : 0;
}
