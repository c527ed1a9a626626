/* CPython's tables of lines. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* The line of the instruction at an offset in bytes, or 0 if it has none. The table is that of
 * Python 3.`minor`, and may hold anything. */
uint32_t python_line_at(unsigned minor, const uint8_t *table, size_t size, uint32_t first_line,
                        uint64_t offset);
