#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/dict.h"

static void keys_with_one_hash_stay_apart(void **state)
{
	char first[] = "8yn0iYCKYHlIj4-BwPqk", second[] = "GReLUrM4wMqfg9yzV3KQ";
	struct dict dict = {0};

	(void)state;
	assert_int_equal(map_hash(first, strlen(first), 0), map_hash(second, strlen(second), 0));
	dict_put(&dict, dict_text(first, 0), first);
	assert_null(dict_find(&dict, dict_text(second, 0)));
	dict_put(&dict, dict_text(second, 0), second);
	assert_ptr_equal(dict_get(&dict, dict_text(first, 0)), first);
	assert_ptr_equal(dict_get(&dict, dict_text(second, 0)), second);
	dict_free(&dict);
}

static void keys_are_copied_and_numbered_in_order(void **state)
{
	char text[] = "ab";
	struct dict dict = {0};

	(void)state;
	assert_int_equal(dict_add(&dict, dict_text(text, 0))->index, 0);
	assert_int_equal(dict_add(&dict, dict_text(text, 1))->index, 1);
	assert_int_equal(dict_add(&dict, (struct dict_key){0})->index, 2);
	text[1] = '\0';
	assert_int_equal(dict_add(&dict, dict_text(text, 0))->index, 3);
	assert_int_equal(dict_add(&dict, dict_text("ab", 1))->index, 1);
	assert_int_equal(dict_add(&dict, dict_text("", 0))->index, 2);
	assert_string_equal(dict.entries.items[0]->bytes, "ab");
	dict_free(&dict);
	assert_null(dict_get(&dict, dict_text("ab", 0)));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(keys_with_one_hash_stay_apart),
	        cmocka_unit_test(keys_are_copied_and_numbered_in_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
