/* The log-linear buckets of every histogram. Freestanding: the agent uses it too.
 *
 * Durations below 64 ns have a bucket each. Above, each power of two is cut into 32, so a
 * bucket's middle is within 1.6% of anything in it. Saved reports rely on these bounds. */
#pragma once
#include <stdint.h>

enum {
	BUCKET_ROW_BITS = 5,
	BUCKETS_PER_ROW = 1 << BUCKET_ROW_BITS,
	BUCKET_ROWS = 48, /* up to 2^52 ns, 52 days; the last bucket takes anything longer */
	BUCKET_COUNT = BUCKET_ROWS * BUCKETS_PER_ROW,
};

static inline unsigned bucket_of(uint64_t ns)
{
	unsigned shift = 63 - BUCKET_ROW_BITS - (unsigned)__builtin_clzll(ns | BUCKETS_PER_ROW);
	unsigned bucket = shift * BUCKETS_PER_ROW + (unsigned)(ns >> shift);

	return bucket < BUCKET_COUNT ? bucket : BUCKET_COUNT - 1;
}

/* A bucket holds bucket_lo_ns(b) up to, and not including, bucket_lo_ns(b + 1). */
static inline uint64_t bucket_lo_ns(unsigned bucket)
{
	unsigned row = bucket / BUCKETS_PER_ROW;

	return row ? (uint64_t)(BUCKETS_PER_ROW + bucket % BUCKETS_PER_ROW) << (row - 1) : bucket;
}
