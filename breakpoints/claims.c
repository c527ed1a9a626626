#include "breakpoints/claims.h"

#include "base/map.h"
#include "base/mem.h"

/* One byte of padding, in the list of those that its unit has taken. */
struct claim {
	uint64_t addr;
	struct claim *next;
};

struct claims {
	struct map by_addr, by_unit;
};

struct claims *claims_create(void)
{
	return mem_zalloc(sizeof(struct claims));
}

struct claims *claims_copy(const struct claims *claims)
{
	struct claims *copy = claims_create();

	map_foreach (entry, &claims->by_unit)
		for (const struct claim *claim = entry->value; claim; claim = claim->next)
			claims_take(copy, entry->key, claim->addr);
	return copy;
}

void claims_destroy(struct claims *claims)
{
	if (!claims)
		return;
	map_foreach (entry, &claims->by_addr)
		free(entry->value);
	map_free(&claims->by_addr);
	map_free(&claims->by_unit);
	free(claims);
}

bool claims_is_taken(const struct claims *claims, uint64_t addr)
{
	return map_get(&claims->by_addr, addr);
}

void claims_take(struct claims *claims, uint64_t unit, uint64_t addr)
{
	struct claim claim = {addr, map_get(&claims->by_unit, unit)};
	struct claim *kept = mem_dup(&claim, sizeof(claim));

	map_put(&claims->by_addr, addr, kept);
	map_put(&claims->by_unit, unit, kept);
}

void claims_release(struct claims *claims, uint64_t unit)
{
	for (struct claim *claim = map_remove(&claims->by_unit, unit), *next; claim; claim = next) {
		next = claim->next;
		free(map_remove(&claims->by_addr, claim->addr));
	}
}
