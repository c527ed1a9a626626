/* When the sampler's clocks tick, for made-up times and costs. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/macros.h"
#include "sampler/private.h"

#define START_NS (100 * NS_PER_S)
#define PERIOD_NS (2 * NS_PER_MS)

static void test_a_cost_that_comes_once_brings_no_rest(void **state)
{
	struct pace pace = pace_begin(PERIOD_NS, START_NS);

	(void)state;
	assert_int_equal(pace_take_periods(&pace, START_NS + PERIOD_NS - 1), 0);
	assert_int_equal(pace_take_periods(&pace, START_NS + PERIOD_NS), 1);
	pace_charge(&pace, 100 * PERIOD_NS);
	assert_int_equal(pace_take_periods(&pace, START_NS + 101 * PERIOD_NS), 100);
}

static void test_costly_ticks_use_a_quarter_of_a_cpu(void **state)
{
	struct pace pace = pace_begin(PERIOD_NS, START_NS);
	uint64_t now_ns = START_NS, periods = 0;

	(void)state;
	for (int i = 0; i < 10000; i++) {
		now_ns = MAX_OF(now_ns + 10 * NS_PER_MS, pace.due_ns);
		periods += pace_take_periods(&pace, now_ns);
		pace_charge(&pace, 10 * NS_PER_MS);
	}
	assert_in_range(now_ns - START_NS, 395 * NS_PER_S, 400 * NS_PER_S);
	assert_int_equal(periods, (now_ns - START_NS) / PERIOD_NS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_a_cost_that_comes_once_brings_no_rest),
	        cmocka_unit_test(test_costly_ticks_use_a_quarter_of_a_cpu),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
