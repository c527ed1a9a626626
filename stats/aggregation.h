/* One D aggregation, merged from every thread: rows of data under keys that are plain bytes. */
#pragma once
#include <stddef.h>

#include "base/map.h"
#include "base/vec.h"
#include "stats/aggregation_shape.h"

struct aggregation_row {
	struct aggregation_row *same_hash;
	const void *key; /* aligned to 8 */
	size_t key_size;
	uint64_t data[];
};

/* Zero it and set the shape to begin. */
struct aggregation {
	struct aggregation_shape shape;
	VEC(struct aggregation_row *) rows; /* callers may reorder these */
	struct map index;
	size_t bytes; /* held by the rows */
};

struct aggregation_row *aggregation_find(const struct aggregation *aggregation, const void *key,
                                         size_t key_size);

/* Adds data of the aggregation's shape to the key's row, which is made if need be. */
void aggregation_merge(struct aggregation *aggregation, const void *key, size_t key_size,
                       const uint64_t *data);

void aggregation_clear(struct aggregation *aggregation);              /* zeroes the data only */
void aggregation_keep(struct aggregation *aggregation, size_t count); /* drops the later rows */
void aggregation_free(struct aggregation *aggregation);

/* The result of a function that is not a histogram, divided by normal. */
int64_t aggregation_value(const struct aggregation_shape *shape, const uint64_t *data,
                          int64_t normal);

/* Orders two rows by value; histograms by the sum of their values. */
int aggregation_compare(const struct aggregation_shape *shape, const uint64_t *a,
                        const uint64_t *b);

/* Gives the bucket's value nearest to zero, or its lowest for lquantize. The first bucket of
 * lquantize, which holds what is below the base, gives the base. False if no integer can fall in
 * the bucket. */
bool aggregation_bucket_value(const struct aggregation_shape *shape, uint32_t bucket,
                              __int128 *value);
