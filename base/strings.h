/* Tests on the start and the end of a string. */
#pragma once
#include <stdbool.h>
#include <string.h>

#define KERNEL_MARK "_[k]" /* ends the name of a kernel function in a stack */

static inline bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The list ends with NULL. */
static inline bool starts_with_any(const char *text, const char *const *prefixes)
{
	while (*prefixes && !starts_with(text, *prefixes))
		prefixes++;
	return *prefixes;
}

static inline bool ends_with(const char *text, const char *suffix)
{
	size_t length = strlen(text), suffix_length = strlen(suffix);

	return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}
