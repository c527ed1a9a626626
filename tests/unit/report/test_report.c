/* What saved reports cannot reach: intervals, bytes that are not UTF-8, repeated writes, and a kind
 * with few hooks. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kind.h"
#include "report/kinds/time.h"
#include "report/report_diff.h"
#include "report/report_json.h"
#include "report/report_merge.h"
#include "report/text/page.h"
#include "ui/client/output.h"

static struct report_function *add_function(struct report *report, const char *name,
                                            uint64_t address)
{
	vec_push(&report_time(report)->functions,
	         (struct report_function){.name = mem_strdup(name),
	                                  .address = address,
	                                  .engine = REPORT_ENGINE_JUMP});
	return vec_last(&report_time(report)->functions);
}

static void add_calls(struct report_function *function, uint64_t count, uint64_t ns)
{
	function->min_ns = function->returns ? MIN_OF(function->min_ns, ns) : ns;
	function->max_ns = MAX_OF(function->max_ns, ns);
	function->calls += count;
	function->returns += count;
	function->total_ns += count * ns;
	histogram_add(&function->histogram, ns, count);
	vec_push(&function->slowest, (struct report_slow_call){.duration_ns = ns, .tid = 1});
}

static void an_interval_holds_only_its_own_calls(void **state)
{
	struct report earlier = {.kind = &report_kind_time, .run.duration_ns = NS_PER_S}, now;
	struct buffer text = {0};

	(void)state;
	add_calls(add_function(&earlier, "init", 0x20), 5, 300);
	add_calls(add_function(&earlier, "init", 0x10), 7, 900000);
	report_add_loss(&earlier, "too deep", 4);
	report_copy(&now, &earlier);
	now.run.duration_ns = 3 * NS_PER_S;
	add_calls(&report_time(&now)->functions.items[1], 10, 2000);
	add_calls(add_function(&now, "loaded_later", 0x30), 1, 50);
	report_sort(&now);
	report_subtract(&now, &earlier);

	const struct report_function *busy = &report_time(&now)->functions.items[0],
	                             *idle = busy + 1;

	assert_int_equal(busy->address, 0x10);
	assert_int_equal(busy->calls, 10);
	assert_int_equal(busy->total_ns, 20000);
	assert_int_equal(busy->min_ns, 2000);
	assert_in_range(busy->max_ns, 2000, 2060);
	assert_int_equal(busy->slowest.count, 1);
	assert_int_equal(busy->slowest.items[0].duration_ns, 2000);
	assert_int_equal(idle->calls + idle->max_ns + idle->histogram.count, 0);
	assert_int_equal(report_time(&now)->functions.items[2].calls, 1);
	assert_int_equal(report_lost(&now), 0);
	format_render(FORMAT_TEXT, &now, 0, &text);
	assert_non_null(strstr(text.data, "from 1.00s to 3.00s"));
	assert_null(strstr(text.data, "lost"));
	buffer_free(&text);
	report_free(&earlier);
	report_free(&now);
}

static void any_bytes_and_any_count_can_be_saved(void **state)
{
	struct report report = {.kind = &report_kind_time}, read;
	struct buffer json = {0};

	(void)state;
	add_function(&report, "caf\xe9\n", UINT64_MAX)->calls = UINT64_MAX;
	report_to_json(&report, &json);
	assert_true(report_from_json(json.data, json.size, &read, NULL));
	assert_string_equal(report_time(&read)->functions.items[0].name, "caf\\xe9\n");
	assert_int_equal(report_time(&read)->functions.items[0].address, UINT64_MAX);
	assert_int_equal(report_time(&read)->functions.items[0].calls, INT64_MAX);
	buffer_free(&json);
	report_free(&report);
	report_free(&read);
}

static void a_report_cut_anywhere_is_called_cut_short(void **state)
{
	struct buffer json = {0};
	struct report report;
	struct error err;

	(void)state;
	assert_true(file_read("tests/reports/v1-profile.json", SIZE_MAX, &json));
	for (size_t size = 1; size < json.size - 1; size++) {
		assert_false(report_from_json(json.data, size, &report, &err));
		assert_non_null(strstr(err.message, "cut short"));
	}
	buffer_free(&json);
}

static void expect_after_two_writes(enum format format, const char *expected)
{
	char path[] = "/tmp/sonde-test-XXXXXX";
	struct buffer found = {0};
	int fd = mkstemp(path);

	assert_true(file_write_all(fd, "older and longer", 16));
	close(fd);

	struct output *output = output_open(path, format, NULL);

	assert_true(output_write(output, "one ", 4, NULL));
	assert_true(output_write(output, "two", 3, NULL));
	output_close(output);
	assert_true(file_read(path, SIZE_MAX, &found));
	unlink(path);
	assert_string_equal(found.data, expected);
	buffer_free(&found);
}

static void text_accumulates_and_other_formats_are_replaced(void **state)
{
	(void)state;
	expect_after_two_writes(FORMAT_TEXT, "one two");
	expect_after_two_writes(FORMAT_OPENMETRICS, "two");
}

static void say_hello(const struct page *page, const struct report *report)
{
	page_line(page, "hello from %s", report->kind->name);
}

static void a_kind_needs_only_its_text(void **state)
{
	const struct report_kind plain = {.name = "plain", .text = say_hello};
	const enum format refused[] = {FORMAT_CSV, FORMAT_FOLDED, FORMAT_PPROF, FORMAT_PERFETTO};
	struct report report = {.kind = &plain};
	struct report_diff diff;
	struct buffer page = {0};
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++) {
		assert_false(format_check(refused[i], &plain, &err));
		assert_non_null(strstr(err.message, format_name(refused[i])));
	}
	assert_false(report_diff(&report, &report, DIFF_P50, &diff, &err));
	assert_true(format_check(FORMAT_HTML, &plain, &err));
	format_render(FORMAT_HTML, &report, 0, &page);
	assert_non_null(strstr(page.data, "hello from plain"));
	buffer_free(&page);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(an_interval_holds_only_its_own_calls),
	        cmocka_unit_test(any_bytes_and_any_count_can_be_saved),
	        cmocka_unit_test(a_report_cut_anywhere_is_called_cut_short),
	        cmocka_unit_test(a_kind_needs_only_its_text),
	        cmocka_unit_test(text_accumulates_and_other_formats_are_replaced),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
