#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>
#include <math.h>
#include <sys/mman.h>

#include "stats/heap/blocks.h"
#include "stats/heap/mappings.h"

enum {
	LEVELS = 3,
	DRAWS = 200000,
};

static int make_tables(void **state)
{
	static struct heap_accounts accounts = {.levels = LEVELS};

	accounts.tables = mmap(NULL, heap_tables_size(LEVELS), PROT_READ | PROT_WRITE,
	                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	*state = &accounts;
	return accounts.tables == MAP_FAILED;
}

static int free_tables(void **state)
{
	return munmap(((struct heap_accounts *)*state)->tables, heap_tables_size(LEVELS));
}

static void a_weight_is_the_size_over_its_chance(void **state)
{
	(void)state;
	for (uint64_t mean = 1; mean <= HEAP_SAMPLE_BYTES_MAX; mean *= 8) {
		for (uint64_t size = 1; size < 40 * mean; size += size / 3 + 1) {
			struct heap_weight weight = heap_weight_of(size, mean);
			double bytes = (double)size / -expm1(-(double)size / (double)mean);

			assert_true(fabs((double)weight.bytes - bytes) <= 0.51 + bytes * 1e-6);
			assert_int_equal(weight.allocations, weight.bytes * HEAP_ONE / size);
		}
	}
	assert_int_equal(heap_weight_of(0, 4096).bytes, 0);
	assert_int_equal(heap_weight_of(0, 0).allocations, HEAP_ONE);
	assert_int_equal(heap_weight_of(UINT64_MAX, 4096).bytes, UINT64_MAX);
}

static void distances_are_exponential(void **state)
{
	const uint64_t mean = 1 << 19;
	uint64_t random = 1, within[4] = {0};

	(void)state;
	for (unsigned i = 0; i < DRAWS; i++) {
		uint64_t distance = heap_next_distance(&random, mean);

		for (unsigned j = 0; j < ARRAY_SIZE(within); j++)
			within[j] += distance <= mean / 16 << 2 * j;
	}
	for (unsigned j = 0; j < ARRAY_SIZE(within); j++) {
		double chance = -expm1(-(double)(1 << 2 * j) / 16);

		assert_true(fabs((double)within[j] - DRAWS * chance) <
		            5 * sqrt(DRAWS * chance * (1 - chance)));
	}
}

static uint64_t key_of(uint64_t number)
{
	return heap_block_key(1, 0x7f0000000000 + 48 * number, false);
}

static void a_table_fills_up_and_gives_all_back(void **state)
{
	const struct heap_accounts *accounts = *state;
	struct heap_block block;
	uint64_t count = 0;

	while (heap_blocks_put(accounts, key_of(count), &(struct heap_block){.size = count}))
		count++;
	assert_in_range(count, heap_places_in(LEVELS) * 3 / 4, heap_places_in(LEVELS));
	assert_false(heap_blocks_take(accounts, heap_block_key(2, key_of(0), false), &block));
	assert_false(heap_blocks_take(accounts, heap_block_key(1, key_of(0), true), &block));
	for (uint64_t i = 0; i < count; i++) {
		assert_true(heap_blocks_take(accounts, key_of(i), &block));
		assert_int_equal(block.size, i);
		assert_false(heap_blocks_take(accounts, key_of(i), &block));
	}
	for (size_t i = 0; i < ARRAY_SIZE(accounts->tables->filter); i++)
		assert_int_equal(accounts->tables->filter[i], 0);
}

static void churn_stays_in_the_first_level(void **state)
{
	const struct heap_accounts *accounts = *state;
	struct heap_block block = {0};

	for (uint64_t i = 0; i < DRAWS; i++) {
		assert_true(heap_blocks_put(accounts, key_of(i), &block));
		assert_true(i < 50 || heap_blocks_take(accounts, key_of(i - 50), &block));
	}
	assert_int_equal(heap_places_end(accounts), heap_places_in(1));
}

static void mappings_agree_with_a_map_of_pages(void **state)
{
	struct heap_tables *tables = ((struct heap_accounts *)*state)->tables;
	bool is_mapped[300] = {0};
	struct heap_mapping removed;
	unsigned seed = 1;

	heap_mappings_add(tables, (struct heap_pages){1, 300}, (struct heap_mapping){2, 2, 0});
	for (unsigned round = 0; round < 5000; round++) {
		uint64_t first = 1 + (unsigned)rand_r(&seed) % 250, mapped = 0;
		struct heap_pages pages = {first, first + 1 + (unsigned)rand_r(&seed) % 40};
		bool maps = rand_r(&seed) % 2, had_any = false;

		for (uint64_t page = pages.first; page < pages.end; page++) {
			had_any |= is_mapped[page];
			is_mapped[page] = maps;
		}
		assert_int_equal(heap_mappings_remove(tables, 1, pages, &removed), had_any);
		if (maps)
			heap_mappings_add(tables, pages, (struct heap_mapping){1, 1, 0});
		for (size_t page = 0; page < ARRAY_SIZE(is_mapped); page++)
			mapped += is_mapped[page];
		assert_int_equal(tables->tallies.entries[1].live_bytes, mapped * MIN_PAGE_BYTES);
	}
	assert_int_equal(tables->tallies.entries[2].live_bytes, 299 * MIN_PAGE_BYTES);
	assert_int_equal(tables->lost[HEAP_LOST_MAPPINGS], 0);
	heap_mappings_add(tables, (struct heap_pages){1, UINT64_C(1) << 30}, removed);
	assert_int_equal(tables->lost[HEAP_LOST_MAPPINGS], 1);
}

#define WITH_TABLES(test) cmocka_unit_test_setup_teardown(test, make_tables, free_tables)

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(a_weight_is_the_size_over_its_chance),
	        cmocka_unit_test(distances_are_exponential),
	        WITH_TABLES(a_table_fills_up_and_gives_all_back),
	        WITH_TABLES(churn_stays_in_the_first_level),
	        WITH_TABLES(mappings_agree_with_a_map_of_pages),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
