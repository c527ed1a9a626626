#include "breakpoints/pools.h"

#include <string.h>

#include "base/macros.h"
#include "breakpoints/trampoline.h"
#include "tracer/maps.h"

enum {
	LEAST_POOL = 256 << 10,
	STUB_SHARE = 4, /* trampolines get one part in this many */
	LOWEST_ADDRESS = 1 << 20,
	HEAP_ROOM = 1 << 30,    /* left for brk to grow into */
	STACK_ROOM = 128 << 20, /* and for the main stack */
};

bool pool_reaches(uint64_t addr, uint64_t size, struct reach reach)
{
	return MAX_OF(addr + size, reach.end) - MIN_OF(addr, reach.start) < INT32_MAX;
}

static struct extent *reuse(struct pool *pool, uint64_t size)
{
	for (size_t i = 0; pool->vacant && i < pool->extents.count; i++) {
		struct extent *extent = &pool->extents.items[pool->rover];

		pool->rover = (pool->rover + 1) % pool->extents.count;
		if (!extent->trampoline && extent->size == size) {
			pool->vacant--;
			return extent;
		}
	}
	return NULL;
}

uint64_t pools_allocate(pool_vec *pools, struct reach reach, struct trampoline *trampoline,
                        bool sparing)
{
	uint64_t size = ALIGN_UP(trampoline->code.size, POOL_GRAIN);

	vec_foreach (pool, pools) {
		if (!pool_reaches(pool->addr, pool->size, reach))
			continue;
		struct extent *extent = reuse(pool, size);

		if (!extent && pool->used + size <= pool->size / (sparing ? STUB_SHARE : 1)) {
			vec_push(&pool->extents,
			         (struct extent){pool->addr + pool->used, size, NULL});
			pool->used += size;
			extent = vec_last(&pool->extents);
		}
		if (extent) {
			extent->trampoline = trampoline;
			trampoline->references++;
			return extent->addr;
		}
	}
	return 0;
}

static struct pool *pool_at(const pool_vec *pools, uint64_t addr)
{
	vec_foreach (pool, pools)
		if (addr - pool->addr < pool->size)
			return pool;
	return NULL;
}

void pools_deallocate(pool_vec *pools, uint64_t addr)
{
	struct pool *pool = pool_at(pools, addr);
	struct extent *extent = pool ? vec_floor(&pool->extents, addr, addr) : NULL;

	if (!extent || !extent->trampoline)
		return;
	trampoline_release(extent->trampoline);
	extent->trampoline = NULL;
	pool->vacant++;
}

uint64_t pools_size_for(uint64_t bytes)
{
	return ALIGN_UP(bytes * STUB_SHARE + 1, LEAST_POOL);
}

uint64_t pools_find_gap(const struct maps *maps, struct reach reach, uint64_t size)
{
	uint64_t below = 0, above = 0, start = LOWEST_ADDRESS;

	vec_foreach (next, &maps->list) {
		uint64_t end = next->start;

		if (!strcmp(next->path, "[stack]"))
			end -= MIN_OF(end, STACK_ROOM);
		if (end <= reach.start && end >= start + size &&
		    pool_reaches(end - size, size, reach))
			below = end - size;

		/* The heap starts somewhere after the program, even if it is not mapped yet. */
		end = MIN_OF(end, ALIGN_DOWN(reach.start + INT32_MAX - 1, LEAST_POOL));
		if (end >= reach.end + size && end >= start + size)
			above = end - size;
		start = MAX_OF(start, next->end + (strcmp(next->path, "[heap]") ? 0 : HEAP_ROOM));
	}
	return below ? below : above;
}

const struct trampoline *pools_find(const pool_vec *pools, uint64_t pc)
{
	const struct pool *pool = pool_at(pools, pc);
	const struct extent *extent = pool ? vec_floor(&pool->extents, addr, pc) : NULL;

	return extent && pc < extent->addr + extent->size ? extent->trampoline : NULL;
}

bool pools_hold(const pool_vec *pools, uint64_t pc)
{
	return pool_at(pools, pc);
}

void pools_copy(pool_vec *copy, const pool_vec *pools)
{
	*copy = *pools;
	vec_unshare(copy);
	vec_foreach (pool, copy) {
		vec_unshare(&pool->extents);
		vec_foreach (extent, &pool->extents)
			if (extent->trampoline)
				extent->trampoline->references++;
	}
}

void pools_free(pool_vec *pools)
{
	vec_foreach (pool, pools) {
		vec_foreach (extent, &pool->extents)
			trampoline_release(extent->trampoline);
		vec_free(&pool->extents);
	}
	vec_free(pools);
}
