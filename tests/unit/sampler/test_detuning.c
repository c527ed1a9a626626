/* Where the samples of a detuned period fall in a loop, and what they add up to. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/macros.h"
#include "sampler/detuning.h"

#define PERIOD_NS (10 * NS_PER_MS)

enum {
	SEEDS = 64,
	PERIODS = 6000,
	PARTS = 10,
};

static void check_spread(uint64_t seed, uint64_t loop_ns)
{
	struct detuning detuning = detuning_begin(PERIOD_NS, seed);
	uint64_t found[PARTS] = {0}, total = 0;

	for (uint64_t at_ns = 0; (at_ns += detuning.period_ns) <= PERIODS * PERIOD_NS;)
		found[at_ns % loop_ns * PARTS / loop_ns] += detuning_convert(&detuning, 1);
	for (int part = 0; part < PARTS; part++) {
		assert_in_range(found[part], PERIODS / PARTS - 50, PERIODS / PARTS + 50);
		total += found[part];
	}
	assert_in_range(total, PERIODS - 2, PERIODS + 1);
}

static void test_samples_spread_over_loops_of_round_lengths(void **state)
{
	static const uint64_t loops_ns[] = {PERIOD_NS,      2 * PERIOD_NS,     7 * PERIOD_NS,
	                                    PERIOD_NS / 2,  3 * PERIOD_NS / 2, PERIOD_NS / 10,
	                                    10 * PERIOD_NS, NS_PER_S / 60};

	(void)state;
	for (uint64_t seed = 0; seed < SEEDS; seed++)
		for (size_t i = 0; i < ARRAY_SIZE(loops_ns); i++)
			check_spread(seed, loops_ns[i]);
}

static void test_many_periods_at_once_keep_their_time(void **state)
{
	struct detuning detuning = detuning_begin(PERIOD_NS, 1);
	uint64_t periods = PERIODS * detuning.period_ns / PERIOD_NS;

	(void)state;
	assert_int_equal(detuning_convert(&detuning, 0), 0);
	assert_in_range(detuning_convert(&detuning, PERIODS), periods, periods + 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_samples_spread_over_loops_of_round_lengths),
	        cmocka_unit_test(test_many_periods_at_once_keep_their_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
