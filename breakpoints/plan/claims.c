#include "breakpoints/plan/claims.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"

enum {
	CHUNK_SIZE = 64,
	MOST_CHANGED_UNITS = 256, /* past it, a copy takes in its base too */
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

	/* A copy holds only what has changed, over a base that has no base of its own. */
	struct claims *base;     /* or NULL */
	struct map released;     /* the base's units that have let go, with their lists there */
	struct map freed_chunks; /* and the bytes that those had */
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

static void set_bits(struct map *chunks, const struct claim *claim, bool is_set)
{
	for (uint64_t addr = claim->start; addr < claim->end; addr = next_chunk(addr)) {
		uintptr_t bits = (uintptr_t)map_get(chunks, addr / CHUNK_SIZE);
		uintptr_t mask = chunk_mask(addr, claim->end);

		bits = is_set ? bits | mask : bits & ~mask;
		if (bits)
			map_put(chunks, addr / CHUNK_SIZE, (void *)bits);
		else
			map_remove(chunks, addr / CHUNK_SIZE);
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

static void take_all_but(struct claims *copy, const struct map *by_unit, const struct map *but)
{
	map_foreach (entry, by_unit)
		for (const struct claim *claim = map_get(but, entry->key) ? NULL : entry->value;
		     claim; claim = claim->next)
			claims_take(copy, entry->key, claim->start, claim->end);
}

struct claims *claims_copy(struct claims *claims)
{
	struct claims *copy = claims_create();

	if (!claims->base) {
		copy->base = claims->by_unit.count ? claims_retain(claims) : NULL;
		return copy;
	}
	if (claims->by_unit.count + claims->released.count > MOST_CHANGED_UNITS) {
		take_all_but(copy, &claims->base->by_unit, &claims->released);
	} else {
		copy->base = claims_retain(claims->base);
		map_foreach (entry, &claims->released)
			claims_release(copy, entry->key);
	}
	take_all_but(copy, &claims->by_unit, &(struct map){0});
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
	map_free(&claims->released);
	map_free(&claims->freed_chunks);
	claims_destroy(claims->base);
	free(claims);
}

static uintptr_t taken_in(const struct claims *claims, uint64_t chunk)
{
	uintptr_t own = (uintptr_t)map_get(&claims->chunks, chunk);

	if (!claims->base)
		return own;
	return own | ((uintptr_t)map_get(&claims->base->chunks, chunk) &
	              ~(uintptr_t)map_get(&claims->freed_chunks, chunk));
}

bool claims_are_free(const struct claims *claims, uint64_t start, uint64_t end)
{
	for (uint64_t addr = start; addr < end; addr = next_chunk(addr))
		if (taken_in(claims, addr / CHUNK_SIZE) & chunk_mask(addr, end))
			return false;
	return true;
}

void claims_take(struct claims *claims, uint64_t unit, uint64_t start, uint64_t end)
{
	struct claim claim = {start, end, map_get(&claims->by_unit, unit)};

	set_bits(&claims->chunks, &claim, true);
	map_put(&claims->by_unit, unit, mem_dup(&claim, sizeof(claim)));
}

void claims_release(struct claims *claims, uint64_t unit)
{
	for (struct claim *claim = map_remove(&claims->by_unit, unit), *next; claim; claim = next) {
		next = claim->next;
		set_bits(&claims->chunks, claim, false);
		free(claim);
	}
	struct claim *old = claims->base ? map_get(&claims->base->by_unit, unit) : NULL;

	if (old)
		map_put(&claims->released, unit, old);
	for (; old; old = old->next)
		set_bits(&claims->freed_chunks, old, true);
}
