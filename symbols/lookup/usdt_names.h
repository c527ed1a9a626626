/* Finds the variable that the code at `site` means by a name. Each returns 0 if there is none, or
 * if several source files have one and neither the symbols nor DWARF tell which is meant. */
#pragma once
#include <stdint.h>

struct image;

uint64_t operand_address(struct image *img, uint64_t site, const char *name);

/* The offset of a program's thread-local variable from the thread pointer. */
int64_t operand_thread_offset(struct image *img, uint64_t site, const char *name);
