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

/* Appends the lock functions that the image defines, in every version, and each address once. */
void lock_functions_find(struct image *img, lock_function_vec *out);

/* Whether a glibc's rwlocks have the layout from before 2.25. It goes by the library's file name
 * or, in a static program, by the code. The port supplies it. */
bool lock_functions_have_old_rwlocks(struct image *img);
