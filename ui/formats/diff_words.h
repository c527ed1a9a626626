/* The words and figures of a comparison, which its text and its page share. */
#pragma once
#include "base/text.h"
#include "report/report_diff.h"

struct text_number signed_percent(double change);

const char *diff_figure_name(const struct report_diff *diff); /* "p50", "share of samples" */
struct text_number diff_figure(const struct report_diff *diff, const struct diff_side *side);
struct text_number diff_change(const struct report_diff *diff, const struct diff_row *row);

/* Sentences. They may hold any bytes. */
struct diff_words {
	char *summary;           /* "Compared by p50: 1 slower, 3 same." */
	report_strings sides;    /* how much each report holds, if its stacks are compared */
	report_strings notes;    /* on the rows that count as the same */
	report_strings warnings; /* on what either report has lost */
};

struct diff_words diff_words_of(const struct report_diff *diff);
void diff_words_free(struct diff_words *words);
