/* The functions of the kernel and its modules that can be probed. Any thread may make these calls.
 * Without privilege they may also give functions that the kernel will refuse to probe. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"
#include "symbols/btf/catalog.h"

struct error;

/* One piece of code. A name may have several: static functions of different files can share it, and
 * the compiler makes copies. The calls of all that are not parts add up to those of the name. The
 * strings last as long as the process. */
struct kernel_function {
	const char *name;   /* as the source spells it, or the alias that the glob has matched */
	const char *module; /* "vmlinux" for the kernel itself */

	/* These two are for a struct kernel_site. */
	const char *symbol; /* as ftrace knows it, with any suffix such as .isra.0 */
	uint64_t address;   /* 0 unless other code has the same symbol */

	/* The BTF_KIND_FUNC. There is none for a copy, whose arguments may not be the source's. */
	struct btf_entry btf;

	/* A slow path that the compiler has split off. The function's own code calls it, and so do
	 * the callers into which the rest was inlined. */
	bool is_part;
};

/* A zeroed struct is empty. Free `found` with vec_free. */
struct kernel_functions {
	VEC(struct kernel_function) found;
	size_t unsafe_count; /* left out, since the kernel runs them to serve a probe */
};

/* Appends the functions that match both globs, sorted by module and name. NULL and "" match all. A
 * name that BTF knows and that has no namesake or copy takes a few milliseconds. Anything else
 * reads the kernel's lists, once. */
void kernel_functions_find(const char *module_glob, const char *glob, struct kernel_functions *out);

/* Fills err with why a glob finds no function, and the remedy. */
void kernel_functions_explain_miss(const char *glob, struct error *err);
