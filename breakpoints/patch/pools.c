#include "breakpoints/patch/pools.h"

#include <string.h>

#include "base/macros.h"
#include "breakpoints/code/instruction.h"
#include "breakpoints/plan/trampoline.h"
#include "tracer/proc/maps.h"

enum {
	LEAST_POOL = 256 << 10,
	STUB_SHARE = 4, /* trampolines get one part in this many, and step stubs the rest */
	LOWEST_ADDRESS = 1 << 20,
	HEAP_ROOM = 1 << 30,    /* left for brk to grow into */
	STACK_ROOM = 128 << 20, /* and for the main stack */
};

bool pool_reaches(uint64_t addr, uint64_t size, struct reach reach)
{
	return MAX_OF(addr + size, reach.end) - MIN_OF(addr, reach.start) < JUMP_REACH;
}

static void free_pool(struct pool *pool)
{
	if (!share_leave(&pool->share))
		return;
	vec_foreach (extent, &pool->extents)
		trampoline_release(extent->trampoline);
	vec_free(&pool->extents);
	map_free(&pool->vacant);
}

static void make_own(struct pool *pool)
{
	if (!share_has_others(&pool->share))
		return;
	struct pool common = *pool;

	pool->share = (struct share){0};
	vec_unshare(&pool->extents);
	map_unshare(&pool->vacant);
	vec_foreach (extent, &pool->extents)
		if (extent->trampoline)
			extent->trampoline->references++;
	free_pool(&common);
}

static struct extent *take_extent(struct pool *pool, uint64_t size)
{
	make_own(pool);
	size_t place = (size_t)map_remove(&pool->vacant, size);

	if (!place) {
		vec_push(&pool->extents,
		         (struct extent){.addr = pool->addr + pool->used, .size = size});
		pool->used += size;
		return vec_last(&pool->extents);
	}
	struct extent *extent = &pool->extents.items[place - 1];

	if (extent->next_vacant)
		map_put(&pool->vacant, size, (void *)extent->next_vacant);
	return extent;
}

uint64_t pools_allocate(pool_vec *pools, struct reach reach, struct trampoline *trampoline,
                        bool leave_room)
{
	uint64_t size = ALIGN_UP(trampoline->code.size, POOL_GRAIN);

	vec_foreach (pool, pools) {
		if (!pool_reaches(pool->addr, pool->size, reach) ||
		    (pool->used + size > pool->size / (leave_room ? STUB_SHARE : 1) &&
		     !map_get(&pool->vacant, size)))
			continue;
		struct extent *extent = take_extent(pool, size);

		extent->trampoline = trampoline;
		trampoline->references++;
		return extent->addr;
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

	if (!pool)
		return;
	make_own(pool);
	struct extent *extent = vec_floor(&pool->extents, addr, addr);

	if (!extent || !extent->trampoline)
		return;
	trampoline_release(extent->trampoline);
	extent->trampoline = NULL;
	extent->next_vacant = (size_t)map_get(&pool->vacant, extent->size);
	map_put(&pool->vacant, extent->size, (void *)(extent - pool->extents.items + 1));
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
		end = MIN_OF(end, ALIGN_DOWN(reach.start + JUMP_REACH - 1, LEAST_POOL));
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

	/* One that has only been given its room is not there yet. */
	return extent && pc < extent->addr + extent->size && extent->trampoline &&
	                       extent->trampoline->addr
	               ? extent->trampoline
	               : NULL;
}

bool pools_hold(const pool_vec *pools, uint64_t pc)
{
	return pool_at(pools, pc);
}

void pools_share(pool_vec *copy, pool_vec *pools)
{
	vec_foreach (pool, pools) {
		share_extend(&pool->share);
		vec_push(copy, *pool);
	}
}

void pools_free(pool_vec *pools)
{
	vec_foreach (pool, pools)
		free_pool(pool);
	vec_free(pools);
}
