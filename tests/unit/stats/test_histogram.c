#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/macros.h"
#include "stats/heatmap.h"
#include "stats/histogram.h"

enum {
	SAMPLES = 5000
};

static uint64_t any_duration(unsigned *seed)
{
	uint64_t bits = (uint64_t)rand_r(seed) << 16;

	return bits >> (rand_r(seed) % 47);
}

static int rising(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void percentiles_are_within_half_a_bucket(void **state)
{
	static uint64_t durations[SAMPLES];
	struct histogram histogram = {0};
	unsigned seed = 1;

	(void)state;
	assert_int_equal(histogram_percentile(&histogram, 50), 0);
	for (size_t i = 0; i < SAMPLES; i++) {
		durations[i] = any_duration(&seed);
		histogram_add(&histogram, durations[i], 1);
	}
	qsort(durations, SAMPLES, sizeof(durations[0]), rising);
	for (unsigned percent = 1; percent <= 100; percent++) {
		uint64_t exact = durations[SAMPLES * percent / 100 - 1];

		assert_in_range(histogram_percentile(&histogram, percent), exact - exact / 64,
		                exact + exact / 64);
	}
	histogram_free(&histogram);
}

static void subtracting_undoes_merging(void **state)
{
	struct histogram a = {0}, b = {0}, both = {0};
	unsigned seed = 2;

	(void)state;
	for (size_t i = 0; i < SAMPLES; i++)
		histogram_add(i % 3 ? &a : &b, any_duration(&seed), 2);
	histogram_merge(&both, &a);
	histogram_merge(&both, &b);
	assert_int_equal(both.count, 2 * SAMPLES);
	histogram_subtract(&both, &a);
	assert_int_equal(both.count, b.count);
	assert_int_equal(both.bins.count, b.bins.count);
	for (size_t i = 0; i < b.bins.count; i++) {
		assert_int_equal(both.bins.items[i].bucket, b.bins.items[i].bucket);
		assert_int_equal(both.bins.items[i].count, b.bins.items[i].count);
	}
	histogram_free(&a);
	histogram_free(&b);
	histogram_free(&both);
}

static void extremes_do_not_wrap(void **state)
{
	struct histogram histogram = {0};
	uint64_t octaves[OCTAVE_COUNT];

	(void)state;
	histogram_add(&histogram, UINT64_MAX, UINT64_MAX);
	histogram_add(&histogram, UINT64_MAX, 5);
	histogram_add(&histogram, 0, 1);
	histogram_octaves(&histogram, octaves);
	assert_int_equal(histogram.count, INT64_MAX);
	assert_int_equal(octaves[0], 1);
	assert_int_equal(octaves[OCTAVE_COUNT - 1], INT64_MAX);
	histogram_free(&histogram);
}

static void a_heat_map_of_a_week_stays_small_and_loses_nothing(void **state)
{
	const uint64_t seconds = 7 * 24 * 3600;
	struct heatmap map = {0}, brief = {0};
	uint64_t total = 0;

	(void)state;
	for (uint64_t second = 0; second < seconds; second++)
		heatmap_add_octave(&map, second * NS_PER_S, second < seconds / 2 ? 10 : 20, 1);
	heatmap_add_octave(&brief, 5 * NS_PER_S, 10, 7);
	heatmap_merge(&brief, &map);
	assert_int_equal(brief.step_ns, 16384 * NS_PER_S);
	assert_in_range(brief.cells.count, HEATMAP_COLUMNS / 2, HEATMAP_COLUMNS + 1);
	assert_int_equal(brief.cells.items[0].count, 16384 + 7);
	assert_int_equal(vec_last(&brief.cells)->octave, 20);
	vec_foreach (cell, &brief.cells)
		total += cell->count;
	assert_int_equal(total, seconds + 7);
	heatmap_free(&map);
	heatmap_free(&brief);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(percentiles_are_within_half_a_bucket),
	        cmocka_unit_test(subtracting_undoes_merging),
	        cmocka_unit_test(extremes_do_not_wrap),
	        cmocka_unit_test(a_heat_map_of_a_week_stays_small_and_loses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
