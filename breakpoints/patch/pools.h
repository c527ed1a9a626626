/* Memory for trampolines, within a jump's reach of the code that they serve. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/map.h"
#include "base/vec.h"
#include "breakpoints/plan/share.h"

struct maps;
struct trampoline;

enum {
	POOL_GRAIN = 64 /* each trampoline starts a cache line */
};

struct extent {
	uint64_t addr, size;
	struct trampoline *trampoline; /* a reference; NULL once it is free again */
	size_t next_vacant;            /* of the same size, as one more than its index; or 0 */
};

struct pool {
	uint64_t addr, size, used;
	VEC(struct extent) extents; /* by address */
	struct map vacant;          /* a size -> one more than the index of a free extent */
	struct share share;
};

typedef VEC(struct pool) pool_vec;

/* The addresses that a trampoline must reach. */
struct reach {
	uint64_t start, end;
};

/* Finds room, retains the trampoline, and returns the address; 0 if a new pool is needed. With
 * `leave_room`, it keeps most of each pool for step stubs, which cannot wait for a new one. */
uint64_t pools_allocate(pool_vec *pools, struct reach reach, struct trampoline *trampoline,
                        bool leave_room);
void pools_deallocate(pool_vec *pools, uint64_t addr);

/* The size of a pool for that many bytes of trampolines, and an unmapped place for it, or 0. */
uint64_t pools_size_for(uint64_t bytes);
uint64_t pools_find_gap(const struct maps *maps, struct reach reach, uint64_t size);
bool pool_reaches(uint64_t addr, uint64_t size, struct reach reach);

const struct trampoline *pools_find(const pool_vec *pools, uint64_t pc); /* or NULL */
bool pools_hold(const pool_vec *pools, uint64_t pc);

void pools_share(pool_vec *copy, pool_vec *pools); /* a copy, made only if needed */
void pools_free(pool_vec *pools);
