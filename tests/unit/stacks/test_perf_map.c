/* Reads perf maps that this program writes for itself. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stacks/perf_map.h"
#include "stacks/runtimes.h"

static char path[64], other_path[64], told[256];

static void put(const char *name, const char *mode, const char *text)
{
	FILE *file = fopen(name, mode);

	assert_non_null(file);
	fputs(text, file);
	fclose(file);
}

static void expect_at(uint64_t mark, uint64_t addr, const char *expected)
{
	char *name = perf_map_name(getpid(), addr, mark);

	assert_string_equal(name ?: "", expected);
	free(name);
}

static void expect(uint64_t addr, const char *expected)
{
	expect_at(PERF_MAP_NO_MARK, addr, expected);
}

static void gives_the_name_that_held_at_a_mark(void **state)
{
	uint64_t before = perf_map_mark_now(getpid());

	(void)state;
	put(path, "w", "1000 100 first\n");
	uint64_t first = perf_map_mark_now(getpid());

	put(path, "a", "0 10000000 large\n");
	uint64_t large = perf_map_mark_now(getpid());

	put(path, "a", "ff0 40 last\n");
	expect_at(before, 0x1010, "first");
	expect_at(first, 0x1010, "first");
	expect_at(first, 0x1100, "large");
	expect_at(large, 0x1010, "large");
	expect(0x1010, "last");
	expect(0x10000000, "");
}

static void reads_untidy_lines(void **state)
{
	(void)state;
	put(path, "w",
	    "\xef\xbb\xbf"
	    "1000 100 old one \r\nnonsense\n\n  0x2000\t0X10\tother\n-1 10 negative\n4000 10\n"
	    "ffffffffffffff00 6000 wraps\n3000 10 unfinis");
	expect(0x10ff, "old one");
	expect(0x1100, "");
	expect(0x2001, "other");
	expect(0x3000, "");
	expect(0x4000, "");
	put(path, "a", "hed\n");
	expect(0x3000, "unfinished");
}

static void notices_a_rewrite(void **state)
{
	(void)state;
	put(path, "w", "1000 10 one\n");
	expect(0x1000, "one");
	put(path, "w", "2000 10 longer\n3000 10 two\n");
	expect(0x1000, "");
	expect(0x2000, "longer");
	put(other_path, "w", "2000 10 renamed\n");
	assert_int_equal(rename(other_path, path), 0);
	expect(0x2000, "renamed");
	unlink(path);
	expect(0x2000, "renamed");
}

static void reads_a_large_map_with_a_hole_and_a_long_line(void **state)
{
	FILE *file = fopen(path, "w");

	(void)state;
	fseek(file, 200000, SEEK_SET);
	for (int i = 1; i <= 100000; i++)
		fprintf(file, "%x 40 f%d\n", 0x40 * i, i);
	fprintf(file, "1 1 x%0200000d 1 tail\n2 1 after\n", 0);
	fclose(file);
	perf_map_mark_now(getpid());
	assert_null(perf_map_name_quickly(getpid(), 0x40, PERF_MAP_NO_MARK));
	expect(0x40, "f1");
	expect(0x40 * 100000 + 0x3f, "f100000");
	expect(0, "");
	expect(2, "after");
}

static void listen(void *context, const char *sentence)
{
	(void)context;
	snprintf(told, sizeof(told), "%s", sentence);
}

static void believes_only_the_process_s_own_file(void **state)
{
	const struct timespec long_ago[2] = {{1, 0}, {1, 0}};

	(void)state;
	runtimes_set_listener(listen, NULL);
	put(other_path, "w", "70000000 10 planted\n");
	assert_int_equal(symlink(other_path, path), 0);
	expect(0x70000000, "");
	assert_non_null(strstr(told, "is a link"));
	unlink(path);
	assert_int_equal(link(other_path, path), 0);
	expect(0x70000000, "");
	unlink(other_path);
	if (!geteuid() && !chown(path, 12345, -1)) {
		expect(0x70000000, "");
		assert_int_equal(chown(path, 0, -1), 0);
	}
	assert_int_equal(utimensat(AT_FDCWD, path, long_ago, 0), 0);
	expect(0x70000000, "");
	unlink(path);
	assert_int_equal(mkfifo(path, 0600), 0);
	expect(0x70000000, "");
}

static int remove_files(void **state)
{
	(void)state;
	unlink(path);
	unlink(other_path);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test_teardown(gives_the_name_that_held_at_a_mark, remove_files),
	        cmocka_unit_test_teardown(reads_untidy_lines, remove_files),
	        cmocka_unit_test_teardown(notices_a_rewrite, remove_files),
	        cmocka_unit_test_teardown(reads_a_large_map_with_a_hole_and_a_long_line,
	                                  remove_files),
	        cmocka_unit_test_teardown(believes_only_the_process_s_own_file, remove_files),
	};

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	snprintf(other_path, sizeof(other_path), "/tmp/perf-%d.other", getpid());
	remove_files(NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
