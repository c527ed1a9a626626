/* Allocation that never returns NULL. Running out of memory ends the process at once, which is
 * safe for the target: whichever of the daemon and its guardian survives restores it. */
#pragma once
#include <stddef.h>

#define MEM_ALLOCATOR __attribute__((returns_nonnull, warn_unused_result))

void *mem_zalloc(size_t size) MEM_ALLOCATOR;
void *mem_array(size_t count, size_t size) MEM_ALLOCATOR; /* zeroed */
void *mem_resize(void *old, size_t count, size_t size) MEM_ALLOCATOR;
void *mem_dup(const void *bytes, size_t size) MEM_ALLOCATOR;
char *mem_strdup(const char *text) MEM_ALLOCATOR;
char *mem_strndup(const char *text, size_t length) MEM_ALLOCATOR;
char *mem_printf(const char *format, ...) MEM_ALLOCATOR __attribute__((format(printf, 1, 2)));

/* The size of this system's pages, for what the kernel maps or counts by the page. */
size_t page_size(void);
