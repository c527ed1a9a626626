#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"

static void expect_and_free(char *text, const char *expected)
{
	assert_string_equal(text, expected);
	free(text);
}

static void control_and_stray_bytes_are_spelled_out(void **state)
{
	(void)state;
	expect_and_free(text_safe("a\x1b[2J\n\t\x7f"), "a\\x1b[2J\\n\\t\\x7f");
	expect_and_free(text_safe("\xc2\x9b"), "\\u009b");
	expect_and_free(text_safe("\xe2\x80\x8b"), "\\u200b");
	expect_and_free(text_safe("größe"), "größe");
	expect_and_free(text_safe(NULL), "");
	/* Overlong, a surrogate, beyond Unicode, and cut short. */
	expect_and_free(text_safe("\xc0\xaf"), "\\xc0\\xaf");
	expect_and_free(text_safe("\xed\xa0\x80"), "\\xed\\xa0\\x80");
	expect_and_free(text_safe("\xf4\x90\x80\x80"), "\\xf4\\x90\\x80\\x80");
	expect_and_free(text_safe("\xe2\x82"), "\\xe2\\x82");
}

static void files_keep_every_valid_character(void **state)
{
	struct buffer out = {0};

	(void)state;
	text_add_utf8(&out, "a\n€\xff");
	expect_and_free(buffer_take(&out), "a\n€\\xff");
}

static void ascii_output_has_nothing_else(void **state)
{
	(void)state;
	text_set_ascii(true);
	expect_and_free(text_safe("größe"), "gr\\u00f6\\u00dfe");
	expect_and_free(text_shorten("abcdefghijklmnop", 7), "ab..nop");
	assert_string_equal(text_duration(1500).text, "1.50us");
	text_set_ascii(false);
}

static void names_lose_parameters_then_templates_then_their_middle(void **state)
{
	const char *name = "ns::Map<int, Pair<a, b> >::find(int const&) const";

	(void)state;
	expect_and_free(text_shorten(name, 80), name);
	expect_and_free(text_shorten(name, 40), "ns::Map<int, Pair<a, b> >::find");
	expect_and_free(text_shorten(name, 20), "ns::Map<>::find");
	expect_and_free(text_shorten(name, 11), "ns::…::find");
	expect_and_free(text_shorten("Log<int>::operator<<(int)", 18), "Log<>::operator<<");
	expect_and_free(
	        text_shorten("(anonymous namespace)::tag[abi:cxx11](std::__cxx11::basic_string<"
	                     "char, std::char_traits<char>, std::allocator<char> >)",
	                     30),
	        "tag(std::string)");
	expect_and_free(text_shorten("main.(*Set[go.shape.struct { a int }]).Add", 20),
	                "main.(*Set[]).Add");
	expect_and_free(text_shorten("F::operator()(int, int)", 15), "F::operator()");
	expect_and_free(text_shorten("<Vec<u8> as Drop>::drop", 22), "<Vec<> as Drop>::drop");
}

static void a_shortened_name_always_fits(void **state)
{
	static const char *const pieces[] = {"<",  ">",    "(",  ")",        "a",        " ",
	                                     "漢", "\xff", "->", "operator", "e\xcc\x81"};
	unsigned seed = 1;

	(void)state;
	assert_int_equal(text_width("a漢e\xcc\x81"), 4);
	for (int round = 0; round < 20000; round++) {
		struct buffer name = {0};
		size_t columns = (size_t)rand_r(&seed) % 20;

		for (int i = rand_r(&seed) % 20; i > 0; i--)
			buffer_printf(&name, "%s",
			              pieces[(size_t)rand_r(&seed) % ARRAY_SIZE(pieces)]);

		char *fitted = text_shorten(buffer_text(&name), columns);

		assert_true(text_width(fitted) <= columns);
		expect_and_free(text_safe(fitted), fitted);
		free(fitted);
		buffer_free(&name);
	}
}

static void durations_carry_into_the_next_unit(void **state)
{
	static const struct {
		uint64_t ns;
		const char *text, *brief;
	} cases[] = {
	        {0, "0ns", "0ns"},
	        {999, "999ns", "999ns"},
	        {1234, "1.23µs", "1.2µs"},
	        {9996, "10.0µs", "10µs"},
	        {99960, "100µs", "100µs"},
	        {999600, "1.00ms", "1.0ms"},
	        {402000000, "402ms", "402ms"},
	        {125 * NS_PER_S, "2m05s", "2m"},
	        {12000 * NS_PER_S, "3h20m", "3h"},
	        {UINT64_MAX, "213503d23h", "213504d"},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_string_equal(text_duration(cases[i].ns).text, cases[i].text);
		assert_string_equal(text_duration_short(cases[i].ns).text, cases[i].brief);
	}
}

static void counts_and_shares_are_readable(void **state)
{
	(void)state;
	assert_string_equal(text_count(999).text, "999");
	assert_string_equal(text_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
	assert_string_equal(text_count_short(4).text, "4.0");
	assert_string_equal(text_count_short(999700).text, "1.0M");
	assert_string_equal(text_percent(0.01).text, "<0.1%");
	assert_string_equal(text_percent(99.7).text, "99.7%");
	assert_string_equal(text_percent(99.99).text, ">99.9%");
	assert_string_equal(text_percent(12345).text, "12,345%");
}

static void durations_parse_exactly_or_not_at_all(void **state)
{
	static const struct {
		const char *text;
		uint64_t ns;
	} good[] = {{"10", 10 * NS_PER_S},
	            {"1.5s", 1500000000},
	            {"200ms", 200000000},
	            {"2m", 120 * NS_PER_S},
	            {".1us", 100},
	            {"3µs", 3000},
	            {"0", 0},
	            {"1.000000000000000000000000000000000000001h", 3600 * NS_PER_S}};
	static const char *const bad[] = {
	        "",    ".",   "s",  "-1",  "1.2.3",   "1,5s",
	        "1e3", "nan", "2M", "1s ", "200000d", "9999999999999999999999999999999999999999ns"};
	struct error err;
	uint64_t ns;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		assert_true(text_parse_duration(good[i].text, &ns, &err));
		assert_int_equal(ns, good[i].ns);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_false(text_parse_duration(bad[i], &ns, &err));
		assert_non_null(strstr(err.message, bad[i]));
	}
}

static void counts_and_percentages_parse(void **state)
{
	uint64_t count;
	double percent;

	(void)state;
	assert_true(text_parse_count("1.5k", &count, NULL));
	assert_int_equal(count, 1500);
	assert_false(text_parse_count("1.5", &count, NULL));
	assert_true(text_parse_percent("2.5%", &percent, NULL));
	assert_float_equal(percent, 2.5, 0);
	assert_false(text_parse_percent("-5", &percent, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(control_and_stray_bytes_are_spelled_out),
	        cmocka_unit_test(files_keep_every_valid_character),
	        cmocka_unit_test(ascii_output_has_nothing_else),
	        cmocka_unit_test(names_lose_parameters_then_templates_then_their_middle),
	        cmocka_unit_test(a_shortened_name_always_fits),
	        cmocka_unit_test(durations_carry_into_the_next_unit),
	        cmocka_unit_test(counts_and_shares_are_readable),
	        cmocka_unit_test(durations_parse_exactly_or_not_at_all),
	        cmocka_unit_test(counts_and_percentages_parse),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
