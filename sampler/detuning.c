#include "sampler/detuning.h"

#include <stdlib.h>

/* Of all numbers, fractions come least close to this one, and to those made from it below. */
#define GOLDEN_PART 0.6180339887498949

enum {
	FEWEST_PER_DROP = 7,
	CHOICES = 8,
};

struct detuning detuning_begin(uint64_t period_ns, uint64_t seed)
{
	struct detuning detuning = {
	        .random = {0, (unsigned short)seed, (unsigned short)(seed >> 16)}};
	double per_drop =
	        (double)(FEWEST_PER_DROP + nrand48(detuning.random) % CHOICES) + GOLDEN_PART;

	detuning.period_ns = period_ns - (uint64_t)((double)period_ns / per_drop);
	detuning.surplus = 1 - (double)detuning.period_ns / (double)period_ns;
	detuning.drop_at = erand48(detuning.random);
	return detuning;
}

/* To drop samples at regular intervals would always miss the same part of a loop. */
uint64_t detuning_convert(struct detuning *detuning, uint64_t periods)
{
	detuning->owed += (double)periods * detuning->surplus;
	for (; periods && detuning->owed > detuning->drop_at; periods--) {
		detuning->owed--;
		detuning->drop_at = erand48(detuning->random);
	}
	return periods;
}
