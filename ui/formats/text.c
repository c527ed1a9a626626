/* The text that every report has: a heading above its figures, and remarks below them. */
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kind.h"
#include "report/text/outline.h"
#include "ui/formats/narrow.h"
#include "ui/formats/render.h"

enum {
	WARNINGS_SEARCHED = 100,
	WARNING_BYTES_SEARCHED = 1024,
	PIDS_SHOWN = 4,
	COMMAND_COLUMNS = 60
};

static void describe_run(struct buffer *line, const struct report_run *run)
{
	char *command = text_shorten(run->command, COMMAND_COLUMNS);
	size_t count = strcmp(command, REPORT_WHOLE_SYSTEM) == 0 ? 0 : run->pids.count;

	buffer_printf(line, "%s%s", command, *command ? "  " : "");
	free(command);
	for (size_t i = 0; i < MIN_OF(count, (size_t)PIDS_SHOWN); i++)
		buffer_printf(line, "%s%d", i ? "," : "pid ", run->pids.items[i]);
	if (count > PIDS_SHOWN)
		buffer_printf(line, " and %zu more", count - PIDS_SHOWN);
	if (run->host)
		buffer_printf(line, " on %s", run->host);
	buffer_printf(line, "%s", count || run->host ? "  " : "");
}

static void print_run(const struct page *page, const char *indent, const struct report_run *run)
{
	struct buffer line = {0};

	describe_run(&line, run);
	buffer_printf(&line, "traced for ");
	page_line(page, "%s%s%s", indent, buffer_text(&line), text_duration(run->duration_ns).text);
	buffer_free(&line);
}

static void print_heading(const struct page *page, const struct report *report)
{
	size_t runs = report->merged_runs.count, shown = MIN_OF(runs, page_limit(page, 5, 100));
	uint64_t duration_ns = report->run.duration_ns;

	if (report->is_interval) {
		page_line(page, "--- from %s to %s ---",
		          text_duration(report->interval_start_ns).text,
		          text_duration(count_add(report->interval_start_ns, duration_ns)).text);
		return;
	}
	if (runs)
		page_line(page, "%s merged, traced for %s in all:", counted(runs, "run").text,
		          text_duration(duration_ns).text);
	else
		print_run(page, "", &report->run);
	for (size_t i = 0; i < shown; i++)
		print_run(page, "  ", &report->merged_runs.items[i]);
	page_more(page, runs - shown, "runs");
	page_gap(page);
}

static void print_narrowing(const struct page *page, const struct report *report)
{
	char *summary = narrowing_summary(report);

	if (summary)
		page_line(page, "%s Shares are of the whole.", summary);
	free(summary);
}

static void print_losses(const struct page *page, const struct report *report)
{
	vec_foreach (loss, &report->losses)
		if (loss->count)
			page_line(page, "warning: lost %s: %s", counted(loss->count, "event").text,
			          loss->reason);
}

/* Whether a warning already says that the pattern matched nothing. To keep the time linear, only
 * the first warnings are searched; at worst, a pattern is named twice. */
static bool is_explained(const struct report *report, const char *pattern)
{
	char *quoted = mem_printf("matches '%s'", pattern);
	bool found = false;

	for (size_t i = 0; i < MIN_OF(report->warnings.count, (size_t)WARNINGS_SEARCHED); i++)
		found |= memmem(report->warnings.items[i],
		                strnlen(report->warnings.items[i], WARNING_BYTES_SEARCHED), quoted,
		                strlen(quoted)) != NULL;
	free(quoted);
	return found;
}

static void print_remarks(const struct page *page, const struct report *report)
{
	if (report->run.exited && report->run.exit_status)
		page_line(page, "The target ended with status %d.", report->run.exit_status);
	if (report->overhead_most_percent >= 1)
		page_line(page, "Tracing slowed the target by about %s (%s to %s).",
		          text_percent(report->overhead_percent).text,
		          text_percent(report->overhead_least_percent).text,
		          text_percent(report->overhead_most_percent).text);
	else if (report->overhead_percent >= 0.05)
		page_line(page, "Tracing slowed the target by about %s.",
		          text_percent(report->overhead_percent).text);
	vec_foreach (note, &report->notes)
		page_line(page, "note: %s", *note);
	vec_foreach (pattern, &report->unmatched)
		if (!is_explained(report, *pattern))
			page_line(page, "warning: '%s' never matched a function", *pattern);
	vec_foreach (warning, &report->warnings)
		page_line(page, "warning: %s", *warning);
}

static void render(const struct report *report, unsigned columns, bool brief, struct buffer *out)
{
	struct buffer remarks = {0};
	const struct page page = {out, columns, brief}, footer = {&remarks, columns, brief};

	print_heading(&page, report);
	print_narrowing(&page, report);
	report->kind->text(&page, report);
	if (report->shows_tree)
		page_call_tree(&page, report);
	report_kinds_foreach (kind) {
		if (kind != report->kind && kind->adds_text && kind->adds_text(&page, report)) {
			page_gap(&page);
			kind->text(&page, report);
		}
	}

	/* What holds for the whole run is said once, in its last report. */
	if (!report->is_interval)
		print_remarks(&footer, report);
	print_losses(&footer, report);
	if (remarks.size)
		buffer_printf(out, "\n%s", buffer_text(&remarks));
	if (report->is_interval)
		page_gap(&page);
	buffer_free(&remarks);
}

void render_text(const struct report *report, unsigned columns, struct buffer *out)
{
	render(report, columns, false, out);
}

void render_text_brief(const struct report *report, unsigned columns, struct buffer *out)
{
	render(report, columns, true, out);
}
