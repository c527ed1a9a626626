/* Private to d/compiler/: memory that is handed out in small pieces and freed all at once. */
#pragma once
#include "base/vec.h"

/* A zeroed pool is empty. */
struct pool {
	VEC(void *) chunks;
	size_t size;
	char *spare, *spare_end;
};

/* Returns zeroed memory, or NULL if the pool would grow beyond `limit` bytes. */
void *pool_take(struct pool *pool, size_t size, size_t limit);

/* Frees all that was taken. The pool can be used again. */
void pool_empty(struct pool *pool);
