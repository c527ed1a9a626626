/* sonde report: shows, merges, converts and compares saved reports. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "report/kind.h"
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

static bool load(const char *path, struct report *report, struct error *err)
{
	struct buffer text = {0};
	struct error why;
	bool ok = read_file(path, &text, err) &&
	          (report_from_json(buffer_text(&text), text.size, report, &why) ||
	           error_set(err, "%s: %s", shown(path), why.message));

	buffer_free(&text);
	return ok;
}

/* Merges by halves, since a merge costs as much as its larger side. */
static bool load_all(const char *const *paths, size_t count, struct report *sum, struct error *err)
{
	struct report rest = {0};
	struct error why;
	size_t half = (count + 1) / 2;

	if (count == 1)
		return load(paths[0], sum, err);
	bool ok = load_all(paths, half, sum, err) &&
	          load_all(paths + half, count - half, &rest, err) &&
	          (report_merge(sum, &rest, &why) ||
	           error_set(err, "cannot merge %s with %s: %s", shown(paths[half]),
	                     shown(paths[0]), why.message));

	report_free(&rest);
	return ok;
}

static bool check_lines(const struct options *options, const struct report *report,
                        struct error *err)
{
	return !options->lines || report->kind->name_lines ||
	       error_set(err,
	                 "--lines ranks the lines of a profile, and this is a %s report; leave it "
	                 "out",
	                 report->kind->name);
}

static int show(const struct options *options, struct output *output)
{
	const struct report_config *config = options->config;
	struct report report = {0};
	struct error err;
	int status = EXIT_SUCCESS;

	output_shape(output, options->lines, options->tree, &options->narrowing);
	if (!load_all(config->files.items, config->files.count, &report, &err))
		status = say_failure(&err);
	else if (!format_check(options->format, report.kind, &err) ||
	         !check_lines(options, &report, &err))
		status = say_usage(options->command, "%s", err.message);
	else if (!output_report(output, &report, &err))
		status = say_output_failure(&err);
	report_free(&report);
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

static bool load_side(const struct options *options, const char *path, struct report *report,
                      struct error *err)
{
	if (!load(path, report, err) || !check_lines(options, report, err))
		return false;
	if (options->lines)
		report->kind->name_lines(report);
	return true;
}

static int compare(const struct options *options, struct output *output)
{
	const struct report_config *config = options->config;
	struct report before = {0}, after = {0};
	struct report_diff diff = {0};
	struct buffer text = {0};
	struct error err;
	int status = EXIT_SUCCESS;

	if (load_side(options, config->files.items[0], &before, &err) &&
	    load_side(options, config->files.items[1], &after, &err) &&
	    report_diff(&before, &after, config->measure, &diff, &err)) {
		if (options_given(options, "by") && diff.method->figures != DIFF_OF_DURATIONS)
			say("--by has no effect: it chooses the figure for reports of sonde time");
		render_diff(options->format, &diff, output_columns(output), &text);
		if (!output_write(output, buffer_text(&text), text.size, &err))
			status = say_output_failure(&err);
		else if (options_given(options, "fail-over"))
			status = judge(&diff, config->fail_over_percent);
	} else {
		status = say_failure(&err);
	}
	buffer_free(&text);
	vec_free(&diff.rows);
	report_free(&before);
	report_free(&after);
	return status;
}

static const char *misuse(const struct options *options)
{
	const struct report_config *config = options->config;

	if (!config->diff && (options_given(options, "fail-over") || options_given(options, "by")))
		return "--fail-over and --by go with --diff BEFORE AFTER";
	if (config->diff && config->files.count != 2)
		return "--diff compares two files: BEFORE and AFTER";
	if (config->diff && !format_is_tabular(options->format))
		return "a comparison comes as text, json or csv";
	return NULL;
}

static int run_report(const struct options *options)
{
	const struct report_config *config = options->config;
	struct error err;

	if (misuse(options))
		return say_usage(options->command, "%s", misuse(options));
	struct output *output = output_open(options->output, options->format, &err);
	int status = output ? (config->diff ? compare : show)(options, output) : say_failure(&err);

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
                   "merged.\n",
        .examples = "  sonde report run.json\n"
                    "  sonde report host1.json host2.json --format html -o fleet.html\n"
                    "  sonde report --diff before.json after.json --fail-over 10\n",
        .shared = SHARED_REPORT SHARED_STACKS,
        .options = &report_options,
        .operands = "files",
        .needs_operand = true,
        .run = run_report,
};
