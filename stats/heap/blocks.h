/* The table of the recorded blocks that are live. Freestanding.
 *
 * It has levels, each four times as large as the one before. A key has one bucket in each, and
 * takes the first free place that it meets on its way up, so the pages in use follow the number of
 * live blocks and never the time. In the last level it has several buckets. Each bucket that a key
 * tries is a step. Entries never move, so taking or leaving a place is one atomic operation. */
#pragma once
#include "stats/heap/tables.h"

enum {
	HEAP_BUCKET_PLACES = 8,
	HEAP_FIRST_LEVEL_BITS = 11,
	HEAP_LEVELS_MAX = 7,
	HEAP_EXTRA_STEPS = 24,
	HEAP_ADDRESS_BITS = 47,
};

/* A program's own pool may give out the very address that it got from malloc, so its blocks have
 * other keys. Spaces are numbered from 1, so no key is 0. */
static inline uint64_t heap_block_key(uint32_t space, uint64_t address, bool is_pooled)
{
	return ((uint64_t)space << 1 | is_pooled) << HEAP_ADDRESS_BITS |
	       (address & ((UINT64_C(1) << HEAP_ADDRESS_BITS) - 1));
}

static inline uint32_t heap_key_space(uint64_t key)
{
	return (uint32_t)(key >> (HEAP_ADDRESS_BITS + 1));
}

#define HEAP_FILTER_FACTOR UINT32_C(0x9e3779b1)

/* A key has the same hash as its address. */
static inline uint32_t heap_filter_hash(uint64_t address, unsigned bits)
{
	return (uint32_t)(address >> 3) * HEAP_FILTER_FACTOR >> (32 - bits);
}

/* False if no recorded block has that address, in any space. */
static inline bool heap_filter_passes(const struct heap_tables *tables, uint64_t address)
{
	return LOAD(tables->coarse_filter[heap_filter_hash(address, HEAP_COARSE_FILTER_BITS)]) &&
	       LOAD(tables->filter[heap_filter_hash(address, HEAP_FILTER_BITS)]);
}

/* If every block is recorded, the coarse filter is of no use, and is only ever opened. */
static inline void heap_filter_add(const struct heap_accounts *accounts, uint64_t address,
                                   int count)
{
	struct heap_tables *tables = accounts->tables;
	uint16_t *coarse =
	        &tables->coarse_filter[heap_filter_hash(address, HEAP_COARSE_FILTER_BITS)];

	if (accounts->sample_bytes)
		HEAP_ADD(*coarse, count);
	else if (!LOAD(*coarse))
		STORE(*coarse, 1);
	HEAP_ADD(tables->filter[heap_filter_hash(address, HEAP_FILTER_BITS)], count);
}

static inline size_t heap_places_in(unsigned levels)
{
	return (((size_t)1 << 2 * levels) - 1) / 3 << HEAP_FIRST_LEVEL_BITS;
}

static inline size_t heap_tables_size(unsigned levels)
{
	return sizeof(struct heap_tables) +
	       heap_places_in(levels) * (sizeof(uint64_t) + sizeof(struct heap_block));
}

static inline struct heap_block *heap_block_at(const struct heap_accounts *accounts, size_t place)
{
	return (struct heap_block *)&accounts->tables
	               ->block_keys[heap_places_in(accounts->levels)] +
	       place;
}

/* No place from here on has ever been used. */
static inline size_t heap_places_end(const struct heap_accounts *accounts)
{
	uint32_t steps = LOAD(accounts->tables->steps_used);

	return heap_places_in(MIN_OF(steps, accounts->levels));
}

/* The first place of the key's bucket at that step. */
static inline size_t heap_bucket(const struct heap_accounts *accounts, uint64_t key, unsigned step)
{
	const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
	unsigned level = MIN_OF(step, accounts->levels - 1);
	uint64_t mixed = (key + step * golden) * golden;
	size_t place = (mixed ^ mixed >> 32) * golden >> (64 - HEAP_FIRST_LEVEL_BITS - 2 * level);

	return heap_places_in(level) + ALIGN_DOWN(place, HEAP_BUCKET_PLACES);
}

/* False if there is no room. */
static inline bool heap_blocks_put(const struct heap_accounts *accounts, uint64_t key,
                                   const struct heap_block *block)
{
	struct heap_tables *tables = accounts->tables;

	for (unsigned step = 0; step < accounts->levels + HEAP_EXTRA_STEPS; step++) {
		size_t first = heap_bucket(accounts, key, step);

		for (size_t place = first; place < first + HEAP_BUCKET_PLACES; place++) {
			if (LOAD(tables->block_keys[place]) ||
			    !HEAP_EXCHANGE(tables->block_keys[place], 0, key))
				continue;
			*heap_block_at(accounts, place) = *block;
			HEAP_RAISE(tables->steps_used, step + 1);
			heap_filter_add(accounts, key, 1);
			return true;
		}
	}
	return false;
}

/* Moves the block at a place out of the table. False if another thread was first. */
static inline bool heap_blocks_take_at(const struct heap_accounts *accounts, size_t place,
                                       uint64_t key, struct heap_block *out)
{
	*out = *heap_block_at(accounts, place);
	if (!HEAP_EXCHANGE(accounts->tables->block_keys[place], key, 0))
		return false;
	heap_filter_add(accounts, key, -1);
	return true;
}

/* The same by its key. False if there is no such block. */
static inline bool heap_blocks_take(const struct heap_accounts *accounts, uint64_t key,
                                    struct heap_block *out)
{
	struct heap_tables *tables = accounts->tables;
	uint32_t steps = heap_filter_passes(tables, key) ? LOAD(tables->steps_used) : 0;

	for (unsigned step = 0; step < MIN_OF(steps, accounts->levels + HEAP_EXTRA_STEPS); step++) {
		size_t first = heap_bucket(accounts, key, step);

		for (size_t place = first; place < first + HEAP_BUCKET_PLACES; place++)
			if (LOAD(tables->block_keys[place]) == key)
				return heap_blocks_take_at(accounts, place, key, out);
	}
	return false;
}
