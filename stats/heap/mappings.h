/* The table of the anonymous mappings that are live. Freestanding.
 *
 * Any part of a mapping may be unmapped, so the table is searched from end to end. That happens
 * only beside a system call. A range is one word, so that one atomic operation shortens it. */
#pragma once
#include "base/abi.h"
#include "stats/heap/tables.h"

enum {
	HEAP_RANGE_LENGTH_BITS = 29
};

/* An entry that a thread is filling in. It has no pages. */
#define HEAP_RANGE_RESERVED (UINT64_C(1) << HEAP_RANGE_LENGTH_BITS)

/* By the numbers of the first page and of the one after the last. */
struct heap_pages {
	uint64_t first, end;
};

/* The pages that begin within those bytes. */
static inline struct heap_pages heap_pages_of(uint64_t address, uint64_t size)
{
	return (struct heap_pages){ALIGN_UP(address, MIN_PAGE_BYTES) / MIN_PAGE_BYTES,
	                           ALIGN_UP(address + size, MIN_PAGE_BYTES) / MIN_PAGE_BYTES};
}

static inline uint64_t heap_pages_bytes(struct heap_pages pages)
{
	return pages.end > pages.first ? (pages.end - pages.first) * MIN_PAGE_BYTES : 0;
}

/* 0 for no pages. */
static inline uint64_t heap_range_of(struct heap_pages pages)
{
	return pages.end > pages.first
	               ? pages.first << HEAP_RANGE_LENGTH_BITS | (pages.end - pages.first)
	               : 0;
}

static inline struct heap_pages heap_range_pages(uint64_t range)
{
	uint64_t first = range >> HEAP_RANGE_LENGTH_BITS;

	return (struct heap_pages){first, first + range % HEAP_RANGE_RESERVED};
}

static inline uint32_t heap_mappings_end(const struct heap_tables *tables)
{
	uint32_t end = LOAD(tables->mappings_end);

	return MIN_OF(end, (uint32_t)HEAP_MAPPING_LIMIT);
}

static inline void heap_count_mapped(struct heap_tables *tables, uint32_t index, int sign,
                                     struct heap_pages pages)
{
	struct heap_tally *tally = shared_entry(tables->tallies, index);
	uint64_t bytes = heap_pages_bytes(pages);

	if (!bytes)
		return;
	HEAP_ADD(tally->live_allocations, sign * HEAP_ONE);
	HEAP_ADD(tally->live_bytes, sign * bytes);
	HEAP_ADD(tables->mapped_bytes, sign * bytes);
}

/* Makes the pages live, or counts a loss. */
static inline void heap_mappings_add(struct heap_tables *tables, struct heap_pages pages,
                                     struct heap_mapping mapping)
{
	uint64_t range = heap_range_of(pages);
	bool fits = heap_range_pages(range).first == pages.first &&
	            heap_range_pages(range).end == pages.end;

	if (!heap_pages_bytes(pages))
		return;
	for (uint32_t i = 0; fits && i < HEAP_MAPPING_LIMIT; i++) {
		if (LOAD(tables->mapped_ranges[i]) ||
		    !HEAP_EXCHANGE(tables->mapped_ranges[i], 0, HEAP_RANGE_RESERVED))
			continue;
		tables->mappings[i] = mapping;
		HEAP_RAISE(tables->mappings_end, i + 1);
		heap_count_mapped(tables, mapping.tally, 1, pages);
		STORE(tables->mapped_ranges[i], range);
		return;
	}
	HEAP_ADD(tables->lost[HEAP_LOST_MAPPINGS], 1);
}

/* Takes the pages out of one entry. False if it has none of them. */
static inline bool heap_mapping_cut(struct heap_tables *tables, uint32_t index, uint32_t space,
                                    struct heap_pages pages, struct heap_mapping *out)
{
	for (unsigned tries = 0; tries < HEAP_TRIES; tries++) {
		uint64_t range = LOAD(tables->mapped_ranges[index]);
		struct heap_pages had = heap_range_pages(range);

		if (MAX_OF(had.first, pages.first) >= MIN_OF(had.end, pages.end) ||
		    tables->mappings[index].space != space)
			return false;
		struct heap_mapping mapping = tables->mappings[index];
		struct heap_pages below = {had.first, pages.first}, above = {pages.end, had.end};
		bool keeps_below = heap_pages_bytes(below);
		struct heap_pages kept = keeps_below ? below : above;

		if (!HEAP_EXCHANGE(tables->mapped_ranges[index], range, heap_range_of(kept)))
			continue;
		heap_count_mapped(tables, mapping.tally, -1, had);
		heap_count_mapped(tables, mapping.tally, 1, kept);
		if (keeps_below)
			heap_mappings_add(tables, above, mapping);
		*out = mapping;
		return true;
	}
	return false;
}

/* Frees whatever is live in those pages. If anything was, it gives one such mapping. */
static inline bool heap_mappings_remove(struct heap_tables *tables, uint32_t space,
                                        struct heap_pages pages, struct heap_mapping *out)
{
	bool found = false;

	for (uint32_t i = 0, end = heap_mappings_end(tables); i < end; i++)
		found |= heap_mapping_cut(tables, i, space, pages, out);
	return found;
}
