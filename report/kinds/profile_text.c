/* The text of `sonde profile`: the heaviest functions, waits and call paths. */
#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kinds/profile.h"
#include "report/kinds/profile_shares.h"
#include "report/text/page.h"
#include "report/text/table.h"

/* Past the limit on rows, a function is still listed if it is on this share of the stacks. */
enum {
	CALLER_PERCENT = 5
};

enum {
	MISSING_LINES_PERCENT = 20
};

/* Of all the samples, those that narrowing has left. */
static uint64_t kept_of(const struct report *report, uint64_t samples)
{
	return count_subtract(samples, report_left_out(report, "samples"));
}

static void print_summary(const struct page *page, const struct report *report, uint64_t samples)
{
	struct buffer line = {0};

	buffer_printf(&line, "%s", counted(samples, "sample").text);
	if (report_profile(report)->hz)
		buffer_printf(&line, " at %" PRIu64 " Hz", report_profile(report)->hz);
	buffer_printf(&line, report_profile(report)->wall ? ", of running and waiting threads"
	                                                  : ", on CPU");
	if (report_profile(report)->sampler)
		buffer_printf(&line, ", by %s", report_profile(report)->sampler);
	page_line(page, "%s.", buffer_text(&line));
	buffer_free(&line);
	if (!samples && !report_profile(report)->wall)
		page_line(page,
		          "The target hardly ran. Profile it for longer, or add --wall to see "
		          "where it waits.");
}

static void print_groups(const struct page *page, const struct report *report, uint64_t samples)
{
	const char *grouping = report_profile(report)->grouped_by;
	bool is_wall = report_profile(report)->wall;
	const struct table_column columns[] = {
	        {"RUNNING", TABLE_NUMBER, 0},
	        {"SHARE", TABLE_NUMBER, 0},
	        {"SAMPLES", TABLE_NUMBER, 1},
	        {!strcmp(grouping, "container") ? "CONTAINER"
	         : !strcmp(grouping, "process") ? "PROCESS"
	                                        : "PROGRAM",
	         TABLE_NAME, 0},
	};
	struct table table = {.columns = columns + !is_wall,
	                      .column_count = ARRAY_SIZE(columns) - !is_wall};
	share_list shares = shares_by_group(report);
	size_t shown = MIN_OF(shares.count, page_limit(page, 10, 50));

	for (size_t i = 0; i < shown; i++) {
		if (is_wall)
			table_add(&table, share_of(shares.items[i].self, samples).text);
		table_add(&table, share_of(shares.items[i].total, samples).text);
		table_add(&table, text_count(shares.items[i].total).text);
		table_add(&table, shares.items[i].name);
	}
	page_gap(page);
	table_finish(&table, page->columns, page->out);
	page_more(page, shares.count - shown, "that ran less");
	vec_free(&shares);
}

static void print_functions(const struct page *page, const struct report *report, uint64_t samples)
{
	const struct table_column columns[] = {
	        {"SELF", TABLE_NUMBER, 0},
	        {"TOTAL", TABLE_NUMBER, 0},
	        {"SAMPLES", TABLE_NUMBER, 1},
	        {report_profile(report)->is_by_lines ? "LINE" : "FUNCTION", TABLE_NAME, 0},
	};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};
	share_list shares = shares_by_function(report);
	size_t limit = page_limit(page, 20, 50), shown = 0;

	vec_foreach (share, &shares) {
		bool is_caller = share->total >= kept_of(report, samples) / (100 / CALLER_PERCENT);

		if (shown >= limit && (!is_caller || shown >= limit + limit / 2))
			continue;
		table_add(&table, share_of(share->self, samples).text);
		table_add(&table, share_of(share->total, samples).text);
		table_add(&table, text_count(share->self).text);
		table_add(&table, share->name);
		shown++;
	}
	page_gap(page);
	table_finish(&table, page->columns, page->out);
	page_more(page, shares.count - shown, "with fewer samples");
	vec_free(&shares);
}

/* Names such as "[kernel]" stand for no code, so they could have no line. */
static void print_missing_lines(const struct page *page, const struct report *report,
                                uint64_t samples)
{
	uint64_t missing = 0;

	vec_foreach (sample, &report_profile(report)->samples) {
		const struct report_frame *frame = sample->stack.count ? sample->stack.items : NULL;

		if (frame && !frame->line && frame->runtime != RUNTIME_KERNEL &&
		    *frame->name != '[')
			missing = count_add(missing, sample->count);
	}
	if (missing > kept_of(report, samples) / (100 / MISSING_LINES_PERCENT))
		page_line(page,
		          "%s of the samples have no line, and are listed by function. Build that "
		          "code with -g, or install its debug package, and profile it again.",
		          share_of(missing, samples).text);
}

typedef char *wait_namer(const struct report *report, const struct share *share);

static char *name_system_call(const struct report *report, const struct share *share)
{
	(void)report;
	return mem_strdup(share->name ?: "(no system call)");
}

static char *name_waking(const struct report *report, const struct share *share)
{
	const report_stack *waker = &share->sample->waker_stack;

	return mem_printf("%s <- %s, %s", share->name, shares_group_of(waker),
	                  shares_waking_place(report, waker));
}

/* Frees the shares. */
static void print_waits(const struct page *page, const struct report *report, uint64_t samples,
                        const char *title, share_list shares, wait_namer *name)
{
	const struct table_column columns[] = {
	        {"SHARE", TABLE_NUMBER, 0},
	        {"SAMPLES", TABLE_NUMBER, 1},
	        {title, TABLE_NAME, 0},
	};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};
	size_t shown = MIN_OF(shares.count, page_limit(page, 10, 50));

	for (size_t i = 0; i < shown; i++) {
		char *text = name(report, &shares.items[i]);

		table_add(&table, share_of(shares.items[i].total, samples).text);
		table_add(&table, text_count(shares.items[i].total).text);
		table_add(&table, text);
		free(text);
	}
	if (shown)
		page_gap(page);
	table_finish(&table, page->columns, page->out);
	page_more(page, shares.count - shown, "with fewer samples");
	vec_free(&shares);
}

static void print_paths(const struct page *page, const struct report *report, uint64_t samples)
{
	share_list shares = shares_by_path(report);
	size_t shown = MIN_OF(shares.count, page_limit(page, 8, 20));

	page_gap(page);
	page_line(page, "Heaviest call paths:");
	for (size_t i = 0; i < shown; i++) {
		const struct report_sample *sample = shares.items[i].sample;
		struct buffer label = {0};

		text_add_right(&label, share_of(shares.items[i].total, samples).text, 6);
		buffer_printf(&label, "  ");
		if (sample->waiting || sample->syscall) {
			page_line(page, "%swaiting%s%s, at", buffer_text(&label),
			          sample->syscall ? " in " : "", sample->syscall ?: "");
			buffer_free(&label);
			buffer_printf(&label, "%8s", "");
		}
		page_path(page, buffer_text(&label), &sample->stack);
		buffer_free(&label);
	}
	if (shown < shares.count)
		page_line(page, "(%s; --format html draws them all)",
		          counted(shares.count - shown, "more path").text);
	vec_free(&shares);
}

void page_profile(const struct page *page, const struct report *report)
{
	uint64_t samples = shares_sample_count(report), kept = kept_of(report, samples);

	print_summary(page, report, samples);
	if (!kept)
		return;
	if (report_profile(report)->grouped_by)
		print_groups(page, report, samples);
	print_functions(page, report, samples);
	if (report_profile(report)->is_by_lines)
		print_missing_lines(page, report, samples);
	print_waits(page, report, samples, "WAITING IN", shares_by_syscall(report),
	            name_system_call);
	print_waits(page, report, samples, "WAITED <- WOKEN BY, IN", shares_by_waker(report),
	            name_waking);
	if (!report->shows_tree)
		print_paths(page, report, samples);
}
