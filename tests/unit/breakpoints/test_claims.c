/* A long line of copies, each changed a little, against a plain array. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "breakpoints/plan/claims.h"

enum {
	UNITS = 600,
	BYTES = 8000,
	ROUNDS = 200,
	CHANGES = 10,
	LONGEST = 12,
};

static unsigned next_below(unsigned limit)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005U + 1442695040888963407U;
	return (unsigned)(state >> 33) % limit;
}

static void check_same(const struct claims *claims, const uint16_t *owners)
{
	for (uint64_t at = 0; at < BYTES; at++)
		assert_int_equal(claims_are_free(claims, at, at + 1), !owners[at]);
}

static void plan_again(struct claims *claims, uint16_t *owners, uint16_t unit)
{
	claims_release(claims, unit);
	for (size_t at = 0; at < BYTES; at++)
		owners[at] = owners[at] == unit ? 0 : owners[at];
	for (unsigned left = next_below(3); left; left--) {
		uint64_t start = next_below(BYTES - LONGEST), end = start + 1 + next_below(LONGEST);

		if (!claims_are_free(claims, start, end))
			continue;
		claims_take(claims, unit, start, end);
		while (start < end)
			owners[start++] = unit;
	}
}

static void test_a_copy_changes_apart_from_its_original(void **state)
{
	static uint16_t owners[BYTES], before[BYTES];
	struct claims *claims = claims_create();

	(void)state;
	for (unsigned round = 0; round < ROUNDS; round++) {
		struct claims *copy = claims_copy(claims);

		memcpy(before, owners, sizeof(before));
		for (unsigned i = 0; i < CHANGES; i++)
			plan_again(copy, owners, (uint16_t)(1 + next_below(UNITS)));
		check_same(claims, before);
		claims_destroy(claims);
		check_same(copy, owners);
		claims = copy;
	}
	claims_destroy(claims);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_a_copy_changes_apart_from_its_original),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
