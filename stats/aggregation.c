#include "stats/aggregation.h"

#include <string.h>

#include "base/macros.h"
#include "base/mem.h"

static size_t data_size(const struct aggregation *aggregation)
{
	return aggregation->shape.words * sizeof(uint64_t);
}

static size_t row_size(const struct aggregation *aggregation, size_t key_size)
{
	return sizeof(struct aggregation_row) + data_size(aggregation) + key_size;
}

static void index_row(struct aggregation *aggregation, struct aggregation_row *row)
{
	uint64_t hash = map_hash(row->key, row->key_size, 0);

	row->same_hash = map_get(&aggregation->index, hash);
	map_put(&aggregation->index, hash, row);
	aggregation->bytes += row_size(aggregation, row->key_size);
}

struct aggregation_row *aggregation_find(const struct aggregation *aggregation, const void *key,
                                         size_t key_size)
{
	struct aggregation_row *row = map_get(&aggregation->index, map_hash(key, key_size, 0));

	while (row && (row->key_size != key_size || memcmp(row->key, key, key_size) != 0))
		row = row->same_hash;
	return row;
}

static struct aggregation_row *add_row(struct aggregation *aggregation, const void *key,
                                       size_t key_size)
{
	struct aggregation_row *row = mem_zalloc(row_size(aggregation, key_size));

	row->key = memcpy(row->data + aggregation->shape.words, key, key_size);
	row->key_size = key_size;
	index_row(aggregation, row);
	vec_push(&aggregation->rows, row);
	return row;
}

static unsigned __int128 sum_of_squares(const uint64_t *data)
{
	return (unsigned __int128)data[3] << 64 | data[2];
}

void aggregation_merge(struct aggregation *aggregation, const void *key, size_t key_size,
                       const uint64_t *data)
{
	const struct aggregation_shape *shape = &aggregation->shape;
	struct aggregation_row *row = aggregation_find(aggregation, key, key_size);
	uint32_t plain_sums = shape->words;

	if (!row)
		row = add_row(aggregation, key, key_size);
	if (shape->function == AGGREGATE_MIN || shape->function == AGGREGATE_MAX) {
		if (data[0])
			aggregation_keep_extreme(shape->function, row->data, (int64_t)data[1]);
		return;
	}
	if (shape->function == AGGREGATE_STDDEV) {
		aggregation_add_wide(row->data + 2, sum_of_squares(data));
		plain_sums = 2;
	}
	for (uint32_t i = 0; i < plain_sums; i++)
		row->data[i] += data[i];
}

void aggregation_clear(struct aggregation *aggregation)
{
	vec_foreach (row, &aggregation->rows)
		memset((*row)->data, 0, data_size(aggregation));
}

void aggregation_keep(struct aggregation *aggregation, size_t count)
{
	while (aggregation->rows.count > count)
		free(aggregation->rows.items[--aggregation->rows.count]);
	map_free(&aggregation->index);
	aggregation->index = (struct map){0};
	aggregation->bytes = 0;
	vec_foreach (row, &aggregation->rows)
		index_row(aggregation, *row);
}

void aggregation_free(struct aggregation *aggregation)
{
	aggregation_keep(aggregation, 0);
	vec_free(&aggregation->rows);
}

static uint64_t square_root(unsigned __int128 square)
{
	uint64_t root = 0;

	for (uint64_t bit = UINT64_C(1) << 63; bit; bit >>= 1)
		if ((unsigned __int128)(root | bit) * (root | bit) <= square)
			root |= bit;
	return root;
}

/* This works in integers, because a double's 53 bits lose the spread of large values that lie close
 * together. With sum = mean * count + rest, count times the variance is squares - mean * (sum +
 * rest) - rest * rest / count. */
static uint64_t standard_deviation(const uint64_t *data)
{
	uint64_t count = data[0], sum = aggregation_magnitude((int64_t)data[1]);
	uint64_t mean = sum / count, rest = sum % count;
	unsigned __int128 centre = (unsigned __int128)mean * ((unsigned __int128)sum + rest) +
	                           ((unsigned __int128)rest * rest + count - 1) / count;

	if (sum_of_squares(data) < centre)
		return 0;
	return square_root((sum_of_squares(data) - centre) / count);
}

int64_t aggregation_value(const struct aggregation_shape *shape, const uint64_t *data,
                          int64_t normal)
{
	__int128 value = (int64_t)data[0];

	if (shape->function == AGGREGATE_MIN || shape->function == AGGREGATE_MAX)
		value = (int64_t)data[1];
	else if (shape->function == AGGREGATE_AVG && data[0])
		value = (__int128)(int64_t)data[1] / data[0];
	else if (shape->function == AGGREGATE_STDDEV && data[0])
		value = standard_deviation(data);
	return (int64_t)(value / normal);
}

static bool llquantize_value(const struct aggregation_shape *shape, uint32_t bucket,
                             __int128 *value)
{
	uint32_t middle = shape->words / 2, per_magnitude = llquantize_buckets_per_magnitude(shape);

	*value = 0;
	if (bucket == middle)
		return true;
	uint32_t distance = (bucket > middle ? bucket - middle : middle - bucket) - 1;
	__int128 bottom = 1;

	for (uint32_t i = 0; i < shape->low + distance / per_magnitude; i++)
		bottom *= shape->factor;
	uint32_t step = distance % per_magnitude + shape->steps / shape->factor;
	__int128 scaled = bottom * shape->factor * step;

	*value = MAX_OF(bottom, scaled / shape->steps);
	if (bucket < middle)
		*value = -*value;
	return scaled % shape->steps == 0;
}

bool aggregation_bucket_value(const struct aggregation_shape *shape, uint32_t bucket,
                              __int128 *value)
{
	if (shape->function == AGGREGATE_LLQUANTIZE)
		return llquantize_value(shape, bucket, value);
	if (shape->function == AGGREGATE_LQUANTIZE)
		*value = shape->base + (int64_t)(bucket ? bucket - 1 : 0) * shape->step;
	else if (bucket == QUANTIZE_ZERO)
		*value = 0;
	else if (bucket > QUANTIZE_ZERO)
		*value = INT64_C(1) << (bucket - QUANTIZE_ZERO - 1);
	else
		*value = -(INT64_C(1) << (QUANTIZE_ZERO - bucket - 1));
	return true;
}

static long double histogram_total(const struct aggregation_shape *shape, const uint64_t *data,
                                   int64_t *zeroes)
{
	bool linear = shape->function == AGGREGATE_LQUANTIZE;
	long double total = 0;

	*zeroes = 0;
	for (uint32_t i = 0; i < shape->words; i++) {
		__int128 value;

		if (!data[i] || !aggregation_bucket_value(shape, i, &value))
			continue;
		if (linear)
			value += (i == shape->words - 1) - (i == 0);
		if (!value)
			*zeroes = (int64_t)data[i];
		total += (long double)value * (long double)(int64_t)data[i];
	}
	return total;
}

int aggregation_compare(const struct aggregation_shape *shape, const uint64_t *a, const uint64_t *b)
{
	int64_t left, right;

	if (aggregation_is_histogram(shape)) {
		long double left_total = histogram_total(shape, a, &left);
		long double right_total = histogram_total(shape, b, &right);

		if (left_total != right_total)
			return COMPARE(left_total, right_total);
	} else {
		left = aggregation_value(shape, a, 1);
		right = aggregation_value(shape, b, 1);
	}
	return COMPARE(left, right);
}
