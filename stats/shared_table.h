/* A hash table in memory that the targets share with the daemon. Freestanding.
 *
 * It takes no lock, and never drops an entry. A page of it costs nothing until it is used. A target
 * can write anything there, so every index is bounded where it is followed. Entry 0 is never handed
 * out: it stands for "none", and a bad index leads there. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/macros.h"

enum {
	SHARED_CHAIN_MAX = 256, /* far above what hashing gives: it ends a loop in damaged memory */
	CACHE_LINE = 64,
};

/* Every entry starts with this. `wide` is 0 in one that is not in use. */
struct shared_key {
	uint64_t wide;
	uint32_t narrow, next;
};

#define SHARED_TABLE(type, limit)                                                                  \
	struct {                                                                                   \
		_Alignas(CACHE_LINE) uint32_t used;                                                \
		_Alignas(CACHE_LINE) uint32_t heads[(limit) / 2];                                  \
		type entries[limit];                                                               \
	}

/* Keeps a function that is seldom needed out of the hot code that calls it. */
#define RARE __attribute__((noinline))

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define FETCH_ADD(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_SEQ_CST)

/* Any of the hash tables, without its type. */
struct shared_table {
	uint32_t *used, *heads;
	char *entries;
	uint32_t entry_size, limit;
};

#define shared_table_of(table)                                                                     \
	((struct shared_table){&(table).used, (table).heads, (char *)(table).entries,              \
	                       sizeof((table).entries[0]), ARRAY_SIZE((table).entries)})

/* An entry by an index that may be anything. */
#define shared_entry(table, index) (&(table).entries[(index) % ARRAY_SIZE((table).entries)])

/* One more than the last index in use. */
#define shared_table_end(table)                                                                    \
	((uint32_t)MIN_OF((size_t)LOAD((table).used) + 1, ARRAY_SIZE((table).entries)))

static inline struct shared_key *shared_table_key(struct shared_table table, uint32_t index)
{
	return (struct shared_key *)(table.entries +
	                             (size_t)(index % table.limit) * table.entry_size);
}

static inline uint32_t *shared_table_head(struct shared_table table, uint64_t wide, uint32_t narrow)
{
	const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t mixed = (wide + narrow * golden) * golden;

	return &table.heads[((mixed ^ mixed >> 32) * golden >> 32) % (table.limit / 2)];
}

/* The index of the entry with this key, or 0. */
static inline __attribute__((always_inline)) uint32_t
shared_table_find(struct shared_table table, uint64_t wide, uint32_t narrow)
{
	uint32_t index = LOAD(*shared_table_head(table, wide, narrow));

	for (unsigned steps = 0; index && steps < SHARED_CHAIN_MAX; steps++) {
		const struct shared_key *key = shared_table_key(table, index);

		if (key->wide == wide && key->narrow == narrow)
			return index % table.limit;
		index = key->next;
	}
	return 0;
}

/* A zeroed entry that no search will find, or 0 if the table is full. */
uint32_t shared_table_allocate(struct shared_table table);

/* Lets searches find such an entry, and returns it; but if another thread was first with this key,
 * returns that thread's entry. */
uint32_t shared_table_publish(struct shared_table table, uint32_t index, uint64_t wide,
                              uint32_t narrow);

/* Finds an entry or adds a zeroed one. 0 if the table is full. */
static inline __attribute__((always_inline)) uint32_t
shared_table_intern(struct shared_table table, uint64_t wide, uint32_t narrow)
{
	uint32_t index = shared_table_find(table, wide, narrow);

	if (likely(index))
		return index;
	index = shared_table_allocate(table);
	return index ? shared_table_publish(table, index, wide, narrow) : 0;
}
