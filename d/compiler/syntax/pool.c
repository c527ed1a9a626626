#include "d/compiler/syntax/pool.h"

#include <string.h>

#include "base/macros.h"
#include "base/mem.h"

#define CHUNK_SIZE 16384

static char *add_chunk(struct pool *pool, size_t size, size_t limit)
{
	if (pool->size + size > limit)
		return NULL;
	pool->size += size;
	vec_push(&pool->chunks, mem_resize(NULL, size, 1));
	return *vec_last(&pool->chunks);
}

void *pool_take(struct pool *pool, size_t size, size_t limit)
{
	size += !size;
	if (size > CHUNK_SIZE / 8) {
		char *own = add_chunk(pool, size, limit);

		return own ? memset(own, 0, size) : NULL;
	}
	/* A type's alignment divides its size. */
	size_t gap = -(uintptr_t)pool->spare % MIN_OF(size & -size, 8);

	if (gap + size > (size_t)(pool->spare_end - pool->spare)) {
		char *chunk = add_chunk(pool, CHUNK_SIZE, limit);

		if (!chunk)
			return NULL;
		pool->spare = chunk;
		pool->spare_end = chunk + CHUNK_SIZE;
		gap = 0;
	}
	pool->spare += gap + size;
	return memset(pool->spare - size, 0, size);
}

void pool_empty(struct pool *pool)
{
	vec_free_with_items(&pool->chunks);
	*pool = (struct pool){0};
}
