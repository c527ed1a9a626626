/* A hash map from 64-bit keys to pointers other than NULL. A zeroed map is empty.
 * It does not own its values. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct map_entry {
	uint64_t key;
	void *value;
};

struct map {
	struct map_entry *entries;
	size_t count, capacity;
};

void *map_get(const struct map *map, uint64_t key); /* NULL if absent */
void map_put(struct map *map, uint64_t key, void *value);
void *map_remove(struct map *map, uint64_t key); /* returns the value, or NULL */
void map_reserve(struct map *map, size_t count); /* so that puts up to that many take no memory */
void map_free(struct map *map);
void map_free_with_values(struct map *map); /* for values that need only free() */
void map_unshare(struct map *map); /* gives a map that was copied by assignment its own entries */

/* The value for key. If there is none, it first puts a new zeroed one of that size. */
void *map_obtain(struct map *map, uint64_t key, size_t size);

/* The entry after `entry`, the first for NULL, and NULL at the end. */
struct map_entry *map_next(const struct map *map, struct map_entry *entry);

/* The body must not add or remove keys. */
#define map_foreach(entry, map)                                                                    \
	for (struct map_entry *entry = map_next(map, NULL); entry; entry = map_next(map, entry))

/* A hash of some bytes. Chain calls through seed to hash several fields. Different bytes can have
 * the same hash, so to look something up by its bytes, use base/dict.h. */
uint64_t map_hash(const void *bytes, size_t size, uint64_t seed);
