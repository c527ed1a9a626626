/* ftrace's list of functions, joined with their addresses and aliases from kallsyms. It is read at
 * the first use and kept. Any thread may make these calls. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "symbols/btf/catalog.h"

struct listed_function {
	const char *name;   /* without the compiler's suffix */
	const char *symbol; /* ftrace's for this address, of which `name` may be an alias */
	const char *module;
	uint64_t address; /* 0 if the kernel hides addresses */
	bool is_alias, has_namesake;
};

/* They are in the order of kallsyms, so the names of one address are together. */
const struct listed_function *function_list(size_t *count);

/* The address of the first function that has the symbol, or 0. */
uint64_t function_list_address(const char *symbol);

/* A function's entry in the BTF of that module, or of any for NULL. It reads neither list, but
 * indexes all of BTF, so for a few functions btf_catalog_find is quicker. */
struct btf_entry function_list_prototype(const char *symbol, const char *module);
