/* Durations counted on the fixed buckets of stats/bucket.h. Only buckets in use take memory, and
 * a zeroed histogram is empty. Counts stop at INT64_MAX, the most that a saved report holds. */
#pragma once
#include <stdint.h>

#include "base/vec.h"
#include "stats/bucket.h"

struct histogram_bin {
	unsigned bucket;
	uint64_t count; /* never 0 */
};

struct histogram {
	VEC(struct histogram_bin) bins; /* by rising bucket */
	uint64_t count;                 /* of all bins */
};

/* An octave is the durations from 2^n up to 2^(n+1) ns. Octave 0 takes 0 ns too. */
enum {
	OCTAVE_COUNT = BUCKET_ROWS + BUCKET_ROW_BITS - 1
};

static inline unsigned octave_of_bucket(unsigned bucket)
{
	return 63 - (unsigned)__builtin_clzll(bucket_lo_ns(bucket) | 1);
}

static inline uint64_t octave_lo_ns(unsigned octave)
{
	return octave ? UINT64_C(1) << octave : 0;
}

/* Arithmetic on counts and totals that never wraps. */
static inline uint64_t count_add(uint64_t a, uint64_t b)
{
	return a >= INT64_MAX || b >= INT64_MAX - a ? INT64_MAX : a + b;
}

static inline uint64_t count_subtract(uint64_t a, uint64_t b)
{
	return a > b ? a - b : 0;
}

/* Both ignore a count of 0. Adding in rising order is the fastest. */
void histogram_add(struct histogram *histogram, uint64_t ns, uint64_t count);
void histogram_add_bucket(struct histogram *histogram, unsigned bucket, uint64_t count);

/* Adds `from` to `into`. Merging into a zeroed histogram makes a copy. */
void histogram_merge(struct histogram *into, const struct histogram *from);

/* Takes out an earlier reading of the same histogram. No bucket goes below 0. */
void histogram_subtract(struct histogram *histogram, const struct histogram *earlier);

/* The duration that `percent` (0 to 100) of those counted do not exceed, within 1.6%; 0 if there
 * are none. */
uint64_t histogram_percentile(const struct histogram *histogram, double percent);

/* Fills counts with the number of durations in each octave. */
void histogram_octaves(const struct histogram *histogram, uint64_t counts[OCTAVE_COUNT]);

/* Leaves it empty and usable. */
void histogram_free(struct histogram *histogram);
