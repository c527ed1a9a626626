#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/option.h"

struct config {
	bool flag;
	const char *word;
	word_vec words;
	uint64_t ns, count;
	double percent;
	enum {
		RED,
		GREEN,
		BLUE
	} colour;
};

static bool check(const void *config, struct error *err)
{
	return ((const struct config *)config)->count != 13 || error_set(err, "unlucky");
}

#define AT(field) .offset = offsetof(struct config, field)

static const struct option_row rows[] = {
        {"flag", .type = OPTION_FLAG, AT(flag)},
        {"word", .type = OPTION_WORD, AT(word)},
        {"words", .type = OPTION_WORDS, AT(words)},
        {"time", .type = OPTION_DURATION, AT(ns)},
        {"count", .type = OPTION_COUNT, AT(count)},
        {"percent", .type = OPTION_PERCENT, AT(percent)},
        {"colour", .type = OPTION_CHOICE, AT(colour), .value = "red|green|blue"},
};

static const struct option_table table = {rows, ARRAY_SIZE(rows), sizeof(struct config), check};

static void a_config_survives_json(void **state)
{
	const char *words[] = {"a", "b c"};
	struct config sent = {true, "w", {words, 2, 2}, INT64_MAX, 999, 0.000125, BLUE};
	json_t *object = option_config_to_json(&table, &sent);
	struct config *got = option_config_from_json(&table, object, NULL);

	(void)state;
	assert_non_null(got);
	assert_true(got->flag);
	assert_string_equal(got->word, "w");
	assert_int_equal(got->words.count, 2);
	assert_string_equal(got->words.items[1], "b c");
	assert_int_equal(got->ns, INT64_MAX);
	assert_int_equal(got->count, 999);
	assert_true(got->percent == sent.percent);
	assert_int_equal(got->colour, BLUE);
	option_config_free(&table, got);
	json_decref(object);
}

static void a_zeroed_config_is_an_empty_object_or_none(void **state)
{
	struct config *config = option_config_from_json(&table, NULL, NULL);
	json_t *object = option_config_to_json(&table, config);

	(void)state;
	assert_true(json_is_object(object));
	assert_int_equal(json_object_size(object), 0);
	option_config_free(&table, config);
	json_decref(object);
}

static void bad_json_is_refused_with_the_reason(void **state)
{
	static const char *const cases[][2] = {
	        {"[]", "the options are not a JSON object"},
	        {"{\"other\": 1}", "other: there is no such option"},
	        {"{\"flag\": \"yes\"}", "flag: the value is not true or false"},
	        {"{\"word\": \"\"}", "word: the value is empty"},
	        {"{\"word\": [\"a\"]}", "word: the value is not a string"},
	        {"{\"words\": [\"a\", null]}", "words: the value is not a string"},
	        {"{\"count\": \"-1\"}",
	         "count: '-1' is not a whole number; write it like 99 or 10k"},
	        {"{\"colour\": \"gree\"}",
	         "colour: there is no colour 'gree'; choose red, green or blue"},
	        {"{\"count\": \"13\"}", "unlucky"},
	};
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		json_t *object = json_loads(cases[i][0], 0, NULL);

		assert_null(option_config_from_json(&table, object, &err));
		assert_string_equal(err.message, cases[i][1]);
		json_decref(object);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(a_config_survives_json),
	        cmocka_unit_test(a_zeroed_config_is_an_empty_object_or_none),
	        cmocka_unit_test(bad_json_is_refused_with_the_reason),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
