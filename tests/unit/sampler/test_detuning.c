/* Where the samples of a detuned period fall in a loop, and what they add up to. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/macros.h"
#include "sampler/detuning.h"
#include "stats/chance.h"

#define PERIOD_NS (10 * NS_PER_MS)

enum {
	SEEDS = 64,
	PERIODS = 6000,
	PARTS = 10,
	PAIRS = 2000,
	ALARM_PERCENT = 3,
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

/* How many of a run's samples fall in the first half of a loop. */
static struct proportion sample_loop(uint64_t loop_ns, uint64_t samples, unsigned short random[3])
{
	struct detuning detuning = detuning_begin(PERIOD_NS, (uint64_t)nrand48(random));
	struct proportion found = {0};

	for (uint64_t at_ns = (uint64_t)nrand48(random); found.all < samples;) {
		uint64_t periods = detuning_convert(&detuning, 1);

		at_ns += detuning.period_ns;
		found.all += periods;
		found.hits += at_ns % loop_ns < loop_ns / 2 ? periods : 0;
	}
	return found;
}

/* Some loops keep step by chance. Over all lengths, two runs must differ no more often than two
 * sets of independent samples may. */
static void test_loops_of_any_length_seldom_seem_to_change(void **state)
{
	unsigned short random[3] = {1, 2, 3};

	(void)state;
	for (uint64_t samples = 25; samples <= 400; samples *= 4) {
		int alarms = 0;

		for (int pair = 0; pair < PAIRS; pair++) {
			uint64_t loop_ns =
			        PERIOD_NS / 50 + (uint64_t)nrand48(random) % (4 * PERIOD_NS);
			struct proportion before = sample_loop(loop_ns, samples, random);
			struct proportion after = sample_loop(loop_ns, samples, random);

			alarms += chance_of_more_hits(before, after) <= ALARM_PERCENT / 100.0;
		}
		assert_in_range(alarms, 0, PAIRS * ALARM_PERCENT / 100);
	}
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
	        cmocka_unit_test(test_loops_of_any_length_seldom_seem_to_change),
	        cmocka_unit_test(test_many_periods_at_once_keep_their_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
