/* The aggregating functions of D, and the words of data that each keeps for one key.
 * Zeroed data is empty. Freestanding. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum aggregation_function {
	AGGREGATE_COUNT,  /* count */
	AGGREGATE_SUM,    /* sum */
	AGGREGATE_MIN,    /* whether set, value */
	AGGREGATE_MAX,    /* whether set, value */
	AGGREGATE_AVG,    /* count, sum */
	AGGREGATE_STDDEV, /* count, sum, low and high half of the sum of squares */
	AGGREGATE_QUANTIZE,
	AGGREGATE_LQUANTIZE,
	AGGREGATE_LLQUANTIZE,
};

#define QUANTIZE_ZERO 63
#define QUANTIZE_BUCKETS 127

struct aggregation_shape {
	uint32_t function, words;
	int32_t base, limit; /* lquantize */
	uint16_t step;
	uint16_t factor, low, high, steps; /* llquantize */
};

static inline bool aggregation_is_histogram(const struct aggregation_shape *shape)
{
	return shape->function >= AGGREGATE_QUANTIZE;
}

static inline uint64_t aggregation_magnitude(int64_t value)
{
	return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

static inline uint32_t quantize_bucket(int64_t value)
{
	if (!value)
		return QUANTIZE_ZERO;
	uint32_t bits = 64 - (uint32_t)__builtin_clzll(aggregation_magnitude(value));

	if (value > 0)
		return QUANTIZE_ZERO + bits;
	return bits > QUANTIZE_ZERO ? 0 : QUANTIZE_ZERO - bits;
}

static inline uint32_t lquantize_bucket(const struct aggregation_shape *shape, int64_t value)
{
	if (value < shape->base)
		return 0;
	uint64_t level = ((uint64_t)value - (uint64_t)(int64_t)shape->base) / shape->step;

	return level < shape->words - 2 ? (uint32_t)level + 1 : shape->words - 1;
}

static inline uint32_t llquantize_buckets_per_magnitude(const struct aggregation_shape *shape)
{
	return shape->steps - shape->steps / shape->factor;
}

/* The middle bucket takes what is too small, and the two halves mirror each other. */
static inline uint32_t llquantize_bucket(const struct aggregation_shape *shape, int64_t value)
{
	uint64_t size = aggregation_magnitude(value), top = 1;
	uint32_t middle = shape->words / 2, distance = 1;

	for (uint32_t i = 0; i < shape->low; i++)
		top *= shape->factor;
	if (size < top)
		return middle;
	for (uint32_t magnitude = shape->low; magnitude <= shape->high; magnitude++) {
		top *= shape->factor;
		if (size < top) {
			uint64_t step = top >= shape->steps ? size / (top / shape->steps)
			                                    : size * shape->steps / top;

			distance += (uint32_t)step - shape->steps / shape->factor;
			break;
		}
		distance += llquantize_buckets_per_magnitude(shape);
	}
	return value < 0 ? middle - distance : middle + distance;
}

static inline void aggregation_add_wide(uint64_t *halves, unsigned __int128 amount)
{
	amount += (unsigned __int128)halves[1] << 64 | halves[0];
	halves[0] = (uint64_t)amount;
	halves[1] = (uint64_t)(amount >> 64);
}

static inline void aggregation_keep_extreme(uint32_t function, uint64_t *data, int64_t value)
{
	int64_t held = (int64_t)data[1];

	if (!data[0] || (function == AGGREGATE_MIN ? value < held : value > held))
		data[1] = (uint64_t)value;
	data[0] = 1;
}

/* Adds one value. Only histograms take a weight. */
static inline void aggregation_add(const struct aggregation_shape *shape, uint64_t *data,
                                   int64_t value, uint64_t weight)
{
	switch (shape->function) {
	case AGGREGATE_COUNT:
		data[0]++;
		break;
	case AGGREGATE_SUM:
		data[0] += (uint64_t)value;
		break;
	case AGGREGATE_MIN:
	case AGGREGATE_MAX:
		aggregation_keep_extreme(shape->function, data, value);
		break;
	case AGGREGATE_STDDEV:
		aggregation_add_wide(data + 2, (unsigned __int128)((__int128)value * value));
		__attribute__((fallthrough));
	case AGGREGATE_AVG:
		data[0]++;
		data[1] += (uint64_t)value;
		break;
	case AGGREGATE_QUANTIZE:
		data[quantize_bucket(value)] += weight;
		break;
	case AGGREGATE_LQUANTIZE:
		data[lquantize_bucket(shape, value)] += weight;
		break;
	default:
		data[llquantize_bucket(shape, value)] += weight;
	}
}
