/* Whatever the report reader accepts must render in every format, narrow, merge, subtract, compare,
 * and be saved in a form that reads back the same: with itself, and with the seeds, from which a
 * mutation differs in a figure or a name. Run it from the top of the tree. */
#include <stdint.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kind.h"
#include "report/report_json.h"
#include "report/report_merge.h"
#include "tests/fuzz/json_mutator.h"
#include "ui/formats/diff.h"
#include "ui/formats/formats.h"
#include "ui/formats/narrow.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum {
	COLUMNS_MOST = 100
};

static VEC(struct report) seeds; /* one of each kind */

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	(void)argc, (void)argv;
	report_kinds_foreach (kind) {
		char *path = mem_printf("tests/fuzz/report/%s.json", kind->name);
		struct buffer text = {0};

		vec_push(&seeds, (struct report){0});
		if (!file_read(path, SIZE_MAX, &text) ||
		    !report_from_json(text.data, text.size, vec_last(&seeds), NULL))
			abort();
		buffer_free(&text);
		free(path);
	}
	return 0;
}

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

static void compare(const struct report *before, const struct report *after, size_t choice)
{
	struct report_diff diff;
	struct buffer out = {0};

	if (!report_diff(before, after, choice % DIFF_MEASURES, &diff, NULL))
		return;
	for (enum format format = FORMAT_TEXT; format <= FORMAT_HTML; format++)
		if (format_compares(format))
			render_diff(format, &diff, choice % COLUMNS_MOST, &out);
	vec_foreach (row, &diff.rows)
		describe_change(&diff, row, &out);
	if (strchr(buffer_text(&out), '\x1b'))
		abort();
	buffer_free(&out);
	vec_free(&diff.rows);
}

/* False if the two do not merge. */
static bool combine(const struct report *first, const struct report *second, size_t choice)
{
	struct report sum;

	compare(first, second, choice);
	report_copy(&sum, first);
	bool merged = report_merge(&sum, second, NULL);

	if (merged) {
		check_round_trip(&sum);
		if (choice % 2)
			report_subtract(&sum, first);
		render_all(&sum, 0);
	}
	report_free(&sum);
	return merged;
}

/* The globs are of each sort, and some match nothing in the seeds. */
static void narrow(struct report *report, size_t choice)
{
	const char *globs[] = {"*a*", "*.c:1-99", "Cache::get", "[futex]", "wroker*", "4121"};
	const word_vec some = {globs + choice % 4, 3, 0}, one = {globs + choice % 6, choice % 2, 0};
	struct narrower *narrower = narrower_create(&(struct narrowing){some, one, one});

	narrower_apply(narrower, report);
	narrower_warn(narrower, &report->warnings);
	narrower_free(narrower);
	report_diff_prepare(report, report);
	report->shows_tree = true;
	render_all(report, choice % COLUMNS_MOST);
	compare(report, report, choice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct report report;
	struct error err;

	if (!report_from_json((const char *)data, size, &report, &err))
		return 0;
	text_set_ascii(size % 3 == 0);
	check_round_trip(&report);
	render_all(&report, size % COLUMNS_MOST);
	if (!combine(&report, &report, size))
		abort();
	vec_foreach (seed, &seeds)
		if (seed->kind == report.kind)
			combine(seed, &report, size);
	combine(&report, &seeds.items[size % seeds.count], size);
	narrow(&report, size);
	report_free(&report);
	return 0;
}
