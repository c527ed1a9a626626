/* Finds the variable that the code at `site` means by a name. Each returns 0 if there is none, or
 * if several source files have one and neither the symbols nor DWARF tell which is meant. */
#pragma once
#include <stdint.h>

struct image;

uint64_t operand_address(struct image *img, uint64_t site, const char *name);

/* How far a program's thread-local variable is from the thread pointer: below it, so never 0. */
int64_t operand_thread_offset(struct image *img, uint64_t site, const char *name);
