#include "base/map.h"

#include <stdlib.h>
#include <string.h>

#include "base/mem.h"

static size_t home_of(const struct map *map, uint64_t key)
{
	return (key * 0x9e3779b97f4a7c15ULL >> 32) & (map->capacity - 1);
}

/* The entry that holds key, or the free one where it would go. */
static struct map_entry *find(const struct map *map, uint64_t key)
{
	size_t i = home_of(map, key);

	while (map->entries[i].value && map->entries[i].key != key)
		i = (i + 1) & (map->capacity - 1);
	return &map->entries[i];
}

void map_reserve(struct map *map, size_t count)
{
	struct map old = *map;

	if (count * 2 <= old.capacity)
		return;
	for (map->capacity = 16; map->capacity < count * 2;)
		map->capacity *= 2;

	/* Writing the zeros faults each page in once, where a search would read it first. */
	map->entries = mem_resize(NULL, map->capacity, sizeof(*map->entries));
	memset(map->entries, 0, map->capacity * sizeof(*map->entries));
	map_foreach (entry, &old)
		*find(map, entry->key) = *entry;
	free(old.entries);
}

void *map_get(const struct map *map, uint64_t key)
{
	return map->count ? find(map, key)->value : NULL;
}

void map_put(struct map *map, uint64_t key, void *value)
{
	map_reserve(map, map->count + 1);
	struct map_entry *entry = find(map, key);

	map->count += !entry->value;
	*entry = (struct map_entry){key, value};
}

void *map_obtain(struct map *map, uint64_t key, size_t size)
{
	void *value = map_get(map, key);

	if (!value) {
		value = mem_zalloc(size);
		map_put(map, key, value);
	}
	return value;
}

void *map_remove(struct map *map, uint64_t key)
{
	void *value = map_get(map, key);

	if (!value)
		return NULL;
	size_t mask = map->capacity - 1;
	size_t hole = (size_t)(find(map, key) - map->entries);

	/* Pull back each later entry that the hole would cut off from its home. */
	for (size_t i = (hole + 1) & mask; map->entries[i].value; i = (i + 1) & mask) {
		if (((i - home_of(map, map->entries[i].key)) & mask) >= ((i - hole) & mask)) {
			map->entries[hole] = map->entries[i];
			hole = i;
		}
	}
	map->entries[hole].value = NULL;
	map->count--;
	return value;
}

void map_free(struct map *map)
{
	free(map->entries);
	*map = (struct map){0};
}

void map_free_with_values(struct map *map)
{
	map_foreach (entry, map)
		free(entry->value);
	map_free(map);
}

struct map_entry *map_next(const struct map *map, struct map_entry *entry)
{
	for (size_t i = entry ? (size_t)(entry - map->entries) + 1 : 0; i < map->capacity; i++)
		if (map->entries[i].value)
			return &map->entries[i];
	return NULL;
}

uint64_t map_hash(const void *bytes, size_t size, uint64_t seed)
{
	/* Spread first, or a small change of seed could undo one in the first byte. */
	uint64_t hash = (seed ^ seed >> 32) * 0x9e3779b97f4a7c15ULL ^ 0xcbf29ce484222325ULL;

	for (size_t i = 0; i < size; i++)
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3ULL;
	return hash;
}

void map_unshare(struct map *map)
{
	if (map->entries)
		map->entries = mem_dup(map->entries, map->capacity * sizeof(*map->entries));
}
