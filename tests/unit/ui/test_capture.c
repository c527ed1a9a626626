/* A launched command's output, as the viewer shows it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/buffer.h"
#include "ui/top/capture.h"

static void test_output_loses_its_escapes(void **state)
{
	static const char raw[] =
	        "\x1b[1;31mred\x1b[0m\r\n10%\r20%\n\x1b]0;title\aa\tb\a\x1b(B\x1b[";
	struct buffer text = {0};

	(void)state;
	capture_clean(raw, strlen(raw), &text);
	assert_string_equal(text.data, "red\n20%\na       b");
	buffer_free(&text);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_output_loses_its_escapes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
