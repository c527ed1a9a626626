#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "stacks/runtimes/python/lines.h"

static void test_pairs_that_lead_to_the_starts_of_lines(void **state)
{
	static const uint8_t table[] = {0, 1, 6, 127, 0, 73, 4, (uint8_t)-100};

	(void)state;
	assert_int_equal(python_line_at(9, table, sizeof(table), 10, 4), 11);
	assert_int_equal(python_line_at(9, table, sizeof(table), 10, 6), 211);
	assert_int_equal(python_line_at(9, table, sizeof(table), 10, 50), 111);
}

static void test_pairs_that_are_ranges(void **state)
{
	static const uint8_t table[] = {4, 1, 2, (uint8_t)-128, 0, 127, 6, 3};

	(void)state;
	assert_int_equal(python_line_at(10, table, sizeof(table), 10, 2), 11);
	assert_int_equal(python_line_at(10, table, sizeof(table), 10, 4), 0);
	assert_int_equal(python_line_at(10, table, sizeof(table), 10, 6), 141);
	assert_int_equal(python_line_at(10, table, sizeof(table), 10, 12), 0);
}

static void test_each_form_of_entry(void **state)
{
	static const uint8_t table[] = {
	        0x80, 0x00,             /* the same line */
	        0xe1, 4,    9,          /* two instructions, two lines further */
	        0xf8,                   /* no line */
	        0xe8, 0x48, 0x03,       /* 100 lines further */
	        0xf0, 0x07, 0,    1, 1, /* 3 lines back */
	};
	static const uint32_t lines[] = {10, 12, 12, 0, 112, 109, 0};

	(void)state;
	for (size_t i = 0; i < sizeof(lines) / sizeof(*lines); i++)
		assert_int_equal(python_line_at(11, table, sizeof(table), 10, 2 * i), lines[i]);
}

static void test_damaged_tables(void **state)
{
	static const uint8_t endless[] = {0xe8, 0x7f, 0x7f, 0x7f, 0x7f, 0x7f, 0x7f, 0x7f};

	(void)state;
	assert_int_equal(python_line_at(11, endless, sizeof(endless), 10, 0), 0);
	assert_int_equal(python_line_at(11, endless, 1, 10, 0), 10);
	assert_int_equal(python_line_at(10, endless, 1, 10, 0), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_pairs_that_lead_to_the_starts_of_lines),
	        cmocka_unit_test(test_pairs_that_are_ranges),
	        cmocka_unit_test(test_each_form_of_entry),
	        cmocka_unit_test(test_damaged_tables),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
