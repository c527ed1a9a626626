/* The lock functions of glibc and musl, for `sonde locks` and D's plockstat provider. */
#pragma once
#include "agent/consumers/locks.h"
#include "base/vec.h"

struct image;

struct lock_function {
	const char *name;
	uint64_t addr;
	union lock_probe probe;
};

typedef VEC(struct lock_function) lock_function_vec;

/* Whether the library at path is a C library. A static program has such functions too. */
bool lock_functions_may_be_in(const char *path);

/* Appends those that the image defines, in every version, and each address once. */
void lock_functions_find(struct image *img, lock_function_vec *out);

/* Whether a glibc's rwlocks are of the layout from before 2.25. The library's file name tells, and
 * in a static program the code does. */
bool lock_functions_have_old_rwlocks(struct image *img);
