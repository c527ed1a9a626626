#include "breakpoints/plan/claims.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"

enum {
	CHUNK_SIZE = 64
};

/* One stretch, in the list of those that its unit has taken. */
struct claim {
	uint64_t start, end;
	struct claim *next;
};

struct claims {
	atomic_uint references;
	struct map chunks; /* in place of a pointer, each has a bit for every byte that is taken */
	struct map by_unit;
};

/* The bits of the chunk at addr that stand for the bytes from there up to `end`. */
static uintptr_t chunk_mask(uint64_t addr, uint64_t end)
{
	uint64_t first = addr % CHUNK_SIZE, count = MIN_OF(end - addr, CHUNK_SIZE - first);

	return UINTPTR_MAX >> (CHUNK_SIZE - count) << first;
}

static uint64_t next_chunk(uint64_t addr)
{
	return ALIGN_DOWN(addr, CHUNK_SIZE) + CHUNK_SIZE;
}

static void set_taken(struct claims *claims, const struct claim *claim, bool is_taken)
{
	for (uint64_t addr = claim->start; addr < claim->end; addr = next_chunk(addr)) {
		uintptr_t bits = (uintptr_t)map_get(&claims->chunks, addr / CHUNK_SIZE);
		uintptr_t mask = chunk_mask(addr, claim->end);

		bits = is_taken ? bits | mask : bits & ~mask;
		if (bits)
			map_put(&claims->chunks, addr / CHUNK_SIZE, (void *)bits);
		else
			map_remove(&claims->chunks, addr / CHUNK_SIZE);
	}
}

struct claims *claims_create(void)
{
	return claims_retain(mem_zalloc(sizeof(struct claims)));
}

struct claims *claims_retain(struct claims *claims)
{
	claims->references++;
	return claims;
}

struct claims *claims_copy(const struct claims *claims)
{
	struct claims *copy = claims_create();

	map_foreach (entry, &claims->by_unit)
		for (const struct claim *claim = entry->value; claim; claim = claim->next)
			claims_take(copy, entry->key, claim->start, claim->end);
	return copy;
}

void claims_destroy(struct claims *claims)
{
	if (!claims || --claims->references)
		return;
	map_foreach (entry, &claims->by_unit)
		for (struct claim *claim = entry->value, *next; claim; claim = next) {
			next = claim->next;
			free(claim);
		}
	map_free(&claims->chunks);
	map_free(&claims->by_unit);
	free(claims);
}

bool claims_are_free(const struct claims *claims, uint64_t start, uint64_t end)
{
	for (uint64_t addr = start; addr < end; addr = next_chunk(addr))
		if ((uintptr_t)map_get(&claims->chunks, addr / CHUNK_SIZE) & chunk_mask(addr, end))
			return false;
	return true;
}

void claims_take(struct claims *claims, uint64_t unit, uint64_t start, uint64_t end)
{
	struct claim claim = {start, end, map_get(&claims->by_unit, unit)};

	set_taken(claims, &claim, true);
	map_put(&claims->by_unit, unit, mem_dup(&claim, sizeof(claim)));
}

void claims_release(struct claims *claims, uint64_t unit)
{
	for (struct claim *claim = map_remove(&claims->by_unit, unit), *next; claim; claim = next) {
		next = claim->next;
		set_taken(claims, claim, false);
		free(claim);
	}
}
