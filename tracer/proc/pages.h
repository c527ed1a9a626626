/* Reads /proc/PID/pagemap, which has a word for each page. Thread-safe. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

#include "base/vec.h"

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
#define PAGE_OF_FILE (UINT64_C(1) << 61)
#define PAGE_EXCLUSIVE (UINT64_C(1) << 56)

/* Appends the address of each page in that stretch that has been written to, and so is no longer a
 * file's. */
void pages_list_written(pid_t tid, uint64_t start, uint64_t end, address_vec *out);
