/* Sampling by bytes. Freestanding, and so in fixed point.
 *
 * Each allocated byte is picked with the chance 1/mean, and a block is recorded if any of its bytes
 * is. So the distance to the next pick is exponential, a block is recorded with the chance
 * 1 - exp(-size/mean), and dividing by that chance gives estimates with no bias, whatever the order
 * of the sizes. A mean of 0 records every block. */
#pragma once
#include <stdint.h>

#define HEAP_SAMPLE_BYTES_MAX (UINT64_C(1) << 30)

/* One allocation, in counts that have a fraction. */
#define HEAP_ONE (UINT64_C(1) << 16)

/* What a recorded block stands for. */
struct heap_weight {
	uint64_t allocations; /* in units of HEAP_ONE */
	uint64_t bytes;
};

/* A block of no bytes has the chance of a block of one. */
static inline uint64_t heap_sampled_size(uint64_t size)
{
	return size + !size;
}

/* For a value from 1 up, with 20 bits of fraction. Each squaring brings out one more bit. */
static inline uint64_t heap_log2(uint32_t value)
{
	uint64_t result = 31 - (unsigned)__builtin_clz(value);
	uint64_t mantissa = (uint64_t)value << (31 - result);

	for (unsigned bit = 0; bit < 20; bit++) {
		mantissa = mantissa * mantissa >> 31;
		result = result << 1 | mantissa >> 32;
		mantissa >>= mantissa >> 32;
	}
	return result;
}

/* How many bytes from now the next pick is: at least 1, or 0 if the mean is 0. `random` is the
 * state of the generator, and may start as any number. */
static inline uint64_t heap_next_distance(uint64_t *random, uint64_t mean)
{
	const uint64_t ln2 = 2977044472; /* with 32 bits of fraction */

	if (!mean)
		return 0;
	*random = *random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	uint64_t halvings = (UINT64_C(32) << 20) - heap_log2((uint32_t)(*random >> 32) | 1);

	return ((halvings * ln2 >> 32) * mean >> 20) + 1;
}

/* (1 - exp(-x)) / x for x below 32, both with 30 bits of fraction. It sums the series at x/32, and
 * then doubles the argument five times. */
static inline uint64_t heap_chance_per_mean(uint64_t x)
{
	const uint64_t one = UINT64_C(1) << 30;
	uint64_t result = one;

	for (unsigned term = 12; term > 1; term--)
		result = one - (uint32_t)((x >> 5) * result >> 30) / term;
	for (unsigned shift = 5; shift > 0; shift--)
		result = result * (one - ((x >> shift) * result >> 31)) >> 30;
	return result;
}

static inline struct heap_weight heap_weight_of(uint64_t size, uint64_t mean)
{
	uint64_t sampled = heap_sampled_size(size);

	if (sampled >= 16 * mean) /* it is missed once in nine million times, or less */
		return (struct heap_weight){HEAP_ONE, size};
	uint64_t ratio = heap_chance_per_mean((sampled << 30) / mean);
	uint64_t bytes = ((mean << 30) + ratio / 2) / ratio;

	return (struct heap_weight){bytes * HEAP_ONE / sampled, size ? bytes : 0};
}
