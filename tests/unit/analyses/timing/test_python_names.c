#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "analyses/timing/python_names.h"
#include "symbols/lookup/pattern.h"

static bool fits(const char *text, const char *path, const char *name)
{
	struct pattern *pattern = pattern_parse(text, NULL);
	bool does = python_pattern_is(pattern) && python_pattern_fits_file(pattern, path) &&
	            python_pattern_fits_name(pattern, name);

	pattern_free(pattern);
	return does;
}

static void test_files_and_names_match_by_their_ends(void **state)
{
	(void)state;
	assert_true(fits("app.py:get", "/srv/shop/app.py", "Cache.get"));
	assert_true(fits("shop/app.py:Cache.get", "/srv/shop/app.py", "Cache.get"));
	assert_true(fits("*.py:*", "app.py", "<module>"));
	assert_false(fits("app.py:get", "/srv/webapp.py", "get"));
	assert_false(fits("app.py:get", "app.py", "forget"));
	assert_false(fits("app.py:g*", "app.py", "Cache.get"));
	assert_false(fits("libc:get", "libc", "get"));
}

static void check_name(const char *source, const char *name, uint32_t line, const char *expected)
{
	char *qualified = python_qualify(source, name, line);

	assert_string_equal(qualified, expected);
	free(qualified);
}

static void test_qualified_names_follow_the_indentation(void **state)
{
	static const char source[] = "class Cache(\n"
	                             "Base):\n"
	                             "    '''It isn't\n"
	                             "class Wrong:'''\n"
	                             "# a comment (\n"
	                             "    @staticmethod\n"
	                             "    async def get():\n"
	                             "        def inner(): pass\n"
	                             "def get(): '\\";

	(void)state;
	check_name(source, "get", 6, "Cache.get");
	check_name(source, "inner", 8, "Cache.get.<locals>.inner");
	check_name(source, "get", 9, "get");
	check_name(source, "other", 8, "other");
	check_name(source, "get", 99, "get");
	check_name("", "get", 1, "get");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_files_and_names_match_by_their_ends),
	        cmocka_unit_test(test_qualified_names_follow_the_indentation),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
