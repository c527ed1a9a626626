/* sonde report: shows, merges, converts and compares saved reports. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "report/diff_stacks.h"
#include "report/report_json.h"
#include "report/report_merge.h"
#include "ui/cli/commands.h"
#include "ui/client/say.h"
#include "ui/formats/diff.h"

enum {
	FILE_MAX = 1 << 30,
	FAILURES_NAMED = 10,
};

struct report_config {
	word_vec files;
	bool diff;
	double fail_over_percent;
	enum diff_measure measure;
};

typedef VEC(struct report) report_vec;

static bool is_standard_input(const char *path)
{
	return strcmp(path, "-") == 0;
}

static const char *shown(const char *path)
{
	return is_standard_input(path) ? "standard input" : path;
}

static bool read_file(const char *path, struct buffer *text, struct error *err)
{
	struct stat file;
	size_t size = !is_standard_input(path) && stat(path, &file) == 0 ? (size_t)file.st_size : 0;

	if (size <= FILE_MAX)
		text->data = vec_grow(text->data, &text->capacity, size + 1, 1);
	if (size > FILE_MAX)
		errno = EFBIG;
	else if (is_standard_input(path) ? file_read_fd(STDIN_FILENO, FILE_MAX, text)
	                                 : file_read(path, FILE_MAX, text))
		return true;
	if (errno == EFBIG)
		return error_set(err, "%s is larger than 1 GiB, the limit for a report",
		                 shown(path));
	error_set_errno(err, errno, "cannot read %s", shown(path));
	error_append(err, "; give a file that sonde wrote with --json -o FILE");
	return false;
}

static bool load(const char *path, struct narrower *narrower, struct report *report,
                 struct error *err)
{
	struct buffer text = {0};
	struct error why;
	bool ok = read_file(path, &text, err) &&
	          (report_from_json(buffer_text(&text), text.size, report, &why) ||
	           error_set(err, "%s: %s", shown(path), why.message));

	buffer_free(&text);
	/* Before any merge, after which one thread id could stand for several threads. */
	if (ok)
		narrower_apply(narrower, report);
	return ok;
}

static void free_reports(report_vec *reports)
{
	vec_foreach (report, reports)
		report_free(report);
	vec_free(reports);
}

/* Merges a report into the first that goes with it. A page can hold it beside them, if none does.
 */
static bool join(report_vec *reports, struct report *report, bool is_page, struct error *why)
{
	vec_foreach (known, reports)
		if (report_merge(known, report, why))
			return true;
	if (is_page) {
		vec_push(reports, *report);
		*report = (struct report){0};
	}
	return is_page;
}

/* Merges by halves, since a merge costs as much as its larger side. */
static bool load_all(const char *const *paths, size_t count, bool is_page,
                     struct narrower *narrower, report_vec *reports, struct error *err)
{
	report_vec rest = {0};
	struct error why;
	size_t half = (count + 1) / 2;

	if (count == 1) {
		vec_push(reports, (struct report){0});
		return load(paths[0], narrower, vec_last(reports), err);
	}
	bool ok = load_all(paths, half, is_page, narrower, reports, err) &&
	          load_all(paths + half, count - half, is_page, narrower, &rest, err);

	vec_foreach (report, &rest)
		ok = ok && (join(reports, report, is_page, &why) ||
		            error_set(err,
		                      "cannot merge %s with %s: %s, or show both on one page with "
		                      "--format html",
		                      shown(paths[half]), shown(paths[0]), why.message));
	free_reports(&rest);
	return ok;
}

bool reports_load(const word_vec *paths, struct report *sum, struct error *err)
{
	struct narrower *narrower = narrower_create(&(struct narrowing){0});
	report_vec reports = {0};
	bool ok = load_all(paths->items, paths->count, false, narrower, &reports, err);

	*sum = ok ? reports.items[--reports.count] : (struct report){0};
	free_reports(&reports);
	narrower_free(narrower);
	return ok;
}

/* An option must apply to one of the reports at least. */
static bool check_options(const struct options *options, const report_vec *reports,
                          struct error *err)
{
	const char *kind = reports->items[0].kind->name;
	bool has_lines = false, has_stacks = false, narrows = false;

	vec_foreach (report, reports) {
		has_lines |= report->kind->name_lines != NULL;
		has_stacks |= report->kind->stacks != NULL;
		narrows |= report->kind->keep_stacks != NULL;
	}
	if (options->lines && !has_lines)
		return error_set(
		        err,
		        "--lines ranks the lines of a profile or a heap, and this is a %s report; "
		        "leave it out",
		        kind);
	if (narrowing_is_asked(&options->narrowing) && !narrows)
		return error_set(err,
		                 "--focus, --ignore and --thread narrow a profile or a heap, and "
		                 "this is a %s report; leave them out",
		                 kind);
	return !options->tree || has_stacks ||
	       error_set(err, "a %s report has no stacks for --tree; leave it out", kind);
}

/* The report's own text has these warnings, so they are said only if that is not on the screen. */
static void warn_of_misses(const struct narrower *narrower, bool aloud, report_vec *reports)
{
	report_strings warnings = {0};

	narrower_warn(narrower, &warnings);
	vec_foreach (warning, &warnings) {
		if (aloud)
			say("%s", *warning);
		vec_foreach (report, reports)
			if (report->kind->keep_stacks)
				report_add_string(&report->warnings, "%s", *warning);
	}
	vec_free_with_items(&warnings);
}

static int show(const struct options *options, struct narrower *narrower, struct output *output)
{
	const struct report_config *config = options->config;
	report_vec reports = {0};
	struct error err;
	int status = EXIT_SUCCESS;

	output_shape(output, options->lines, options->tree, NULL);
	if (!load_all(config->files.items, config->files.count, options->format == FORMAT_HTML,
	              narrower, &reports, &err)) {
		status = say_failure(&err);
	} else if (!format_check(options->format, reports.items[0].kind, &err) ||
	           !check_options(options, &reports, &err)) {
		status = say_usage(options->command, "%s", err.message);
	} else {
		warn_of_misses(narrower, options->output || options->format != FORMAT_TEXT,
		               &reports);
		if (!output_reports(output, reports.items, reports.count, &err))
			status = say_output_failure(&err);
	}
	free_reports(&reports);
	return status;
}

static int judge(const struct report_diff *diff, double limit_percent)
{
	size_t failures = 0, in_doubt = 0;

	if (!diff->compared) {
		say("the reports have nothing in common, so nothing was checked; compare two runs "
		    "that did the same work");
		return EXIT_FAILURE;
	}
	vec_foreach (row, &diff->rows) {
		struct buffer change = {0};

		in_doubt += row->is_in_doubt && row->change > limit_percent;
		if (row->verdict != DIFF_SLOWER || row->change <= limit_percent ||
		    failures++ >= FAILURES_NAMED)
			continue;
		describe_change(diff, row, &change);
		say("%s is over the limit of %g%%: %s", row->name, limit_percent, change.data);
		buffer_free(&change);
	}
	if (failures > FAILURES_NAMED)
		say("and so are %zu more", failures - FAILURES_NAMED);
	if (in_doubt)
		say("passed %zu larger change%s within the sampling error; trace for longer to "
		    "tell",
		    in_doubt, in_doubt == 1 ? "" : "s");
	return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

static bool load_sides(const struct options *options, struct narrower *narrower, report_vec *sides,
                       struct error *err)
{
	const struct report_config *config = options->config;

	for (size_t i = 0; i < 2; i++) {
		vec_push(sides, (struct report){0});

		struct report *report = vec_last(sides);

		if (!load(config->files.items[i], narrower, report, err))
			return false;
		if (options->lines && report->kind->name_lines)
			report->kind->name_lines(report);
		report->shows_tree = options->tree;
	}
	report_diff_prepare(vec_last(sides) - 1, vec_last(sides));
	return true;
}

static int write_diff(const struct options *options, const struct report_diff *diff,
                      struct output *output)
{
	const struct report_config *config = options->config;
	struct buffer text = {0};
	struct error err;

	if (options->tree && !diff_has_tree(diff))
		return say_usage(
		        options->command,
		        "%s reports have too few stacks to compare as a tree; leave --tree out",
		        diff->after->kind->name);
	if (options_given(options, "by") && diff->figures != DIFF_OF_DURATIONS)
		say("--by has no effect: it chooses the figure for reports of sonde time");
	render_diff(options->format, diff, output_columns(output), &text);

	bool written = output_write(output, buffer_text(&text), text.size, &err);

	buffer_free(&text);
	if (!written)
		return say_output_failure(&err);
	return options_given(options, "fail-over") ? judge(diff, config->fail_over_percent)
	                                           : EXIT_SUCCESS;
}

static int compare(const struct options *options, struct narrower *narrower, struct output *output)
{
	const struct report_config *config = options->config;
	report_vec sides = {0};
	struct report_diff diff = {0};
	struct error err;
	int status;

	if (!load_sides(options, narrower, &sides, &err) ||
	    !report_diff(&sides.items[0], &sides.items[1], config->measure, &diff, &err)) {
		status = say_failure(&err);
	} else if (!check_options(options, &sides, &err)) {
		status = say_usage(options->command, "%s", err.message);
	} else {
		warn_of_misses(narrower, true, &sides);
		status = write_diff(options, &diff, output);
	}
	vec_free(&diff.rows);
	free_reports(&sides);
	return status;
}

static const char *misuse(const struct options *options)
{
	const struct report_config *config = options->config;

	if (!config->diff && (options_given(options, "fail-over") || options_given(options, "by")))
		return "--fail-over and --by go with --diff BEFORE AFTER";
	if (config->diff && config->files.count != 2)
		return "--diff compares two files: BEFORE and AFTER";
	if (config->diff && !format_compares(options->format))
		return "a comparison comes as text, json, csv or html";
	return NULL;
}

static int run_report(const struct options *options)
{
	const struct report_config *config = options->config;
	struct error err;

	if (misuse(options))
		return say_usage(options->command, "%s", misuse(options));
	struct output *output = output_open(options->output, options->format, &err);
	struct narrower *narrower = narrower_create(&options->narrowing);
	int status = output ? (config->diff ? compare : show)(options, narrower, output)
	                    : say_failure(&err);

	narrower_free(narrower);
	output_close(output);
	return status;
}

#define AT(field) .offset = offsetof(struct report_config, field)

static const struct option_row rows[] = {
        {"files", .type = OPTION_WORDS, AT(files), .value = "FILE"},
        {"diff", .type = OPTION_FLAG, AT(diff), .help = "show what changed between two reports",
         .manual =
                 "Show [what changed](reports.md#comparing) from the first report to the second."},
        {"fail-over", .type = OPTION_PERCENT, AT(fail_over_percent), .value = "PERCENT",
         .help = "with --diff, fail if anything got that much slower"},
        {"by", .type = OPTION_CHOICE, AT(measure), .value = "p50|p90|p99|mean", .noun = "figure",
         .help = "with --diff, the figure to compare; p50 by default"},
};

static const struct option_table report_options = {rows, ARRAY_SIZE(rows),
                                                   sizeof(struct report_config), NULL};

const struct command report_command = {
        .name = "report",
        .usage = "[OPTIONS] FILE...",
        .summary = "show, merge, convert or compare saved reports",
        .details = "FILE is a report saved with --json, or - for standard input. Several are "
                   "merged;\nan HTML page can also hold reports of several kinds.\n",
        .examples = "  sonde report run.json\n"
                    "  sonde report host1.json host2.json --format html -o fleet.html\n"
                    "  sonde report --diff before.json after.json --fail-over 10\n"
                    "  sonde report profile.json --focus parse --tree\n",
        .shared = SHARED_REPORT SHARED_STACKS,
        .options = &report_options,
        .operands = "files",
        .needs_operand = true,
        .run = run_report,
};
