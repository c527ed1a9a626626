/* Whatever the report reader accepts must render in every format, merge, subtract, compare, and
 * be saved in a form that reads back the same. */
#include <stdint.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "stats/report_json.h"
#include "stats/report_merge.h"
#include "ui/formats/diff.h"
#include "ui/output.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_round_trip(const struct report *report)
{
	struct buffer first = {0}, second = {0};
	struct report again;

	report_to_json(report, &first);
	if (!report_from_json(first.data, first.size, &again, NULL))
		abort();
	report_to_json(&again, &second);
	if (strcmp(first.data, second.data) != 0)
		abort();
	report_free(&again);
	buffer_free(&first);
	buffer_free(&second);
}

static void render_all(struct report *report, unsigned columns)
{
	for (enum format format = FORMAT_TEXT; format <= FORMAT_HTML; format++) {
		struct buffer out = {0};

		if (format_check(format, report->kind, NULL))
			format_render(format, report, columns, &out);
		if (format != FORMAT_PPROF && strchr(buffer_text(&out), '\x1b'))
			abort();
		buffer_free(&out);
	}
}

static void compare(const struct report *before, const struct report *after)
{
	struct report_diff diff;
	struct buffer out = {0};

	if (!report_diff(before, after, DIFF_P50, &diff, NULL))
		abort();
	for (enum format format = FORMAT_TEXT; format <= FORMAT_CSV; format++)
		render_diff(format, &diff, 80, &out);
	buffer_free(&out);
	vec_free(&diff.rows);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct report report, twice;
	struct error err;

	if (!report_from_json((const char *)data, size, &report, &err))
		return 0;
	check_round_trip(&report);
	render_all(&report, size % 100);
	report_copy(&twice, &report);
	if (!report_merge(&twice, &report, &err))
		abort();
	check_round_trip(&twice);
	compare(&report, &twice);
	report_subtract(&twice, &report);
	render_all(&twice, 0);
	report_free(&twice);
	report_free(&report);
	return 0;
}
