/* Remembers the index of a lock or a thread for each of some numbers, in memory that threads share.
 * It never fills, because a new entry may push out an old one. Freestanding. */
#pragma once
#include "stats/shared_table.h"

enum {
	LOCK_MEMO_BITS = 16,
	LOCK_INDEX_BITS = 20,
};

/* An entry is one word, so that it is never seen half written: a hash, and the index below it. */
struct lock_memo {
	uint64_t entries[1 << LOCK_MEMO_BITS];
};

static inline uint64_t lock_memo_hash(int32_t pid, uint64_t key)
{
	const uint64_t mixer = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t hash = (key + (uint64_t)pid * mixer) * mixer;

	return (hash ^ hash >> 32) * mixer;
}

/* 0 if it is not remembered. */
static inline uint32_t lock_memo_find(const struct lock_memo *memo, int32_t pid, uint64_t key)
{
	uint64_t hash = lock_memo_hash(pid, key);
	uint64_t entry = LOAD(memo->entries[hash >> (64 - LOCK_MEMO_BITS)]);

	return (entry ^ hash << LOCK_INDEX_BITS) >> LOCK_INDEX_BITS
	               ? 0
	               : entry % (1 << LOCK_INDEX_BITS);
}

static inline void lock_memo_put(struct lock_memo *memo, int32_t pid, uint64_t key, uint32_t index)
{
	uint64_t hash = lock_memo_hash(pid, key);

	STORE(memo->entries[hash >> (64 - LOCK_MEMO_BITS)],
	      hash << LOCK_INDEX_BITS | index % (1 << LOCK_INDEX_BITS));
}
