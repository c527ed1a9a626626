/* Decompresses the parts of ELF files that libelf cannot. Private to symbols/. Any thread may call
 * these. Damaged input, or a size that is past belief, is a failure. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* The contents of a section that has SHF_COMPRESSED, or a name like ".zdebug_info", from the bytes
 * that the file holds. A NUL follows them, and the caller frees them. NULL on failure. */
void *unpack_section(const void *bytes, size_t size, size_t *unpacked_size);

/* Writes what an xz stream holds to fd. */
bool unpack_xz(const void *bytes, size_t size, int fd);
