/* Where a process has executable memory outside its objects. */
#pragma once
#include <stdbool.h>

#include "base/vec.h"

struct layout_object;
struct stack_copy;

struct v8_region {
	uint64_t start, end;
	bool is_anonymous;

	/* So that calls can be short, V8 maps its builtins again beside each thread's compiled
	 * code. For such a copy, this is the address of the original; otherwise 0. */
	uint64_t original;
};

/* A zeroed one is empty. */
struct v8_regions {
	VEC(struct v8_region) list; /* by address */
	uint64_t read_ns;
};

/* Reads the mappings unless that was done in the last `age_ns`, and tells whether it did. Those of
 * a process that has ended stay as they were. `v8` is the object that holds V8. */
bool v8_regions_refresh(struct v8_regions *regions, const struct stack_copy *copy,
                        const struct layout_object *v8, uint64_t age_ns);

const struct v8_region *v8_region_at(const struct v8_regions *regions, uint64_t addr); /* or NULL */
