#include "ui/formats/diff_words.h"

#include <math.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/diff_stacks.h"
#include "report/text/outline.h"
#include "ui/formats/narrow.h"

struct text_number signed_percent(double change)
{
	struct text_number text;

	snprintf(text.text, sizeof(text.text), "%s%.30s",
	         change >= 0.05    ? "+"
	         : change <= -0.05 ? "-"
	                           : "",
	         text_percent(fabs(change) < 0.05 ? 0 : fabs(change)).text);
	return text;
}

const char *diff_figure_name(const struct report_diff *diff)
{
	return diff->method->figure_name ?: diff_measure_name(diff->measure);
}

struct text_number diff_figure(const struct report_diff *diff, const struct diff_side *side)
{
	if (diff->figures == DIFF_OF_SHARES)
		return text_percent(side->share_percent);
	if (!side->count)
		return (struct text_number){"-"};
	if (diff->figures == DIFF_OF_AMOUNTS)
		return amount_of(diff->after->kind->stack_legend(diff->after).types[0],
		                 side->amount);
	return text_duration(side->ns[diff->measure]);
}

struct text_number diff_change(const struct report_diff *diff, const struct diff_row *row)
{
	if (row->verdict > DIFF_SAME)
		return (struct text_number){""};
	if (diff->figures == DIFF_OF_AMOUNTS && !row->before.count)
		return (struct text_number){"new"};
	return signed_percent(row->change);
}

static char *summary_of(const struct report_diff *diff)
{
	size_t counts[DIFF_GONE + 1] = {0};
	struct buffer list = {0};

	vec_foreach (row, &diff->rows)
		counts[row->verdict]++;
	for (enum diff_verdict verdict = DIFF_SLOWER; verdict <= DIFF_GONE; verdict++)
		if (counts[verdict])
			buffer_printf(&list, "%s%s %s", list.size ? ", " : "",
			              text_count(counts[verdict]).text,
			              diff_verdict_name(diff, verdict));

	char *summary = mem_printf("Compared by %s: %s.", diff_figure_name(diff),
	                           list.size ? buffer_text(&list) : "nothing was measured");

	buffer_free(&list);
	return summary;
}

/* Shares hide a change that is the same everywhere, and these totals show it. */
static char *describe_side(const struct diff_method *method, const char *title,
                           const struct report *report)
{
	struct stack_legend legend = report->kind->stack_legend(report);
	uint64_t whole = stack_sums_of(report).whole;
	unsigned __int128 ns = (unsigned __int128)whole * legend.sample_ns;
	char *narrowing = narrowing_summary(report);
	struct buffer text = {0};

	buffer_printf(&text, "%s traced for %s", title,
	              text_duration(report->run.duration_ns).text);
	if (report->merged_runs.count)
		buffer_printf(&text, " in %s", counted(report->merged_runs.count, "run").text);
	buffer_printf(&text, ", with %s %s%s", amount_of(legend.types[0], whole).text,
	              strcmp(legend.types[0].unit, "count") ? "of " : "",
	              stack_legend_title(&legend));
	if (method->work)
		buffer_printf(&text, " in %s",
		              counted(method->work(report), method->work_noun).text);
	if (ns)
		buffer_printf(&text, " of %s each, %s in all", text_duration(legend.sample_ns).text,
		              text_duration((uint64_t)MIN_OF(ns, INT64_MAX)).text);
	buffer_printf(&text, ".%s%s", narrowing ? " " : "", narrowing ?: "");
	free(narrowing);
	return buffer_take(&text);
}

static void warn_of_losses(report_strings *warnings, const char *which, const struct report *report)
{
	if (report_lost(report))
		report_add_string(warnings, "the %s report lost %s, so its figures may be too low",
		                  which, counted(report_lost(report), "event").text);
}

struct diff_words diff_words_of(const struct report_diff *diff)
{
	struct diff_words words = {.summary = summary_of(diff)};
	size_t in_doubt = 0, steady = 0;

	if (diff_has_tree(diff)) {
		vec_push(&words.sides, describe_side(diff->method, "Before:", diff->before));
		vec_push(&words.sides, describe_side(diff->method, "After:", diff->after));
	}
	vec_foreach (row, &diff->rows) {
		in_doubt += row->is_in_doubt;
		steady += row->is_steady;
	}
	if (in_doubt)
		report_add_string(&words.notes,
		                  "%s within the sampling error, and counted as the same; longer "
		                  "traces narrow it.",
		                  counted(in_doubt, "change").text);
	if (steady)
		report_add_string(&words.notes, "%s counted as the same: %s.",
		                  counted(steady, "change").text,
		                  diff->figures == DIFF_OF_SHARES
		                          ? "only the share moved, and the time is as it was"
		                          : "the amount for each second is as it was");
	warn_of_losses(&words.warnings, "first", diff->before);
	warn_of_losses(&words.warnings, "second", diff->after);
	return words;
}

void diff_words_free(struct diff_words *words)
{
	free(words->summary);
	vec_free_with_items(&words->sides);
	vec_free_with_items(&words->notes);
	vec_free_with_items(&words->warnings);
}
