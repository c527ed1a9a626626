/* The kernel's types from BTF, in the form of symbols/dwarf/type.h, whose type_complete and
 * type_members work on them. They last as long as the process. Thread-safe.
 *
 * Where a call takes the name of a module, "" stands for the kernel and then every module. */
#pragma once
#include "symbols/btf/catalog.h"
#include "symbols/dwarf/type.h"

const struct type *btf_types_by_id(const struct btf_module *module, uint32_t id);

/* "struct page", "union u", "enum e" or a typedef's name; or NULL. */
const struct type *btf_types_named(const char *module, const char *name);

/* A struct, union or enum that is looked for only by type_complete. This reads no BTF. */
const struct type *btf_types_declared(const char *module, const char *name);

enum enumerator_search btf_types_enumerator(const char *module, const char *name, int64_t *value);

struct btf_variable {
	const struct type *type; /* NULL if BTF does not describe it, as is usual */
	const char *module;
	bool is_per_cpu;
	uint64_t offset; /* among the per-processor variables of its module */
};

struct btf_variable btf_types_variable(const char *module, const char *name);
