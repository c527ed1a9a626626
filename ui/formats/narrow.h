/* --focus, --ignore and --thread: removes stacks from a report before any format sees it. */
#pragma once
#include "report/report.h"

struct narrower;

/* A stack stays if a frame fits one of `focus`, none fits one of `ignore`, and its thread fits one
 * of `threads`. An empty list asks nothing. */
struct narrowing {
	word_vec focus, ignore, threads;
};

static inline bool narrowing_is_asked(const struct narrowing *asked)
{
	return asked->focus.count || asked->ignore.count || asked->threads.count;
}

/* It borrows the words. narrower_free accepts NULL. */
struct narrower *narrower_create(const struct narrowing *asked);
void narrower_free(struct narrower *narrower);

/* Narrows the report, and records in it how, and what was left out. It does nothing if nothing was
 * asked, or if the kind has no `keep_stacks`. */
void narrower_apply(struct narrower *narrower, struct report *report);

/* Adds a warning for each glob that has matched nothing in any of those reports, with near names.
 */
void narrower_warn(const struct narrower *narrower, report_strings *warnings);

/* A sentence on how a report was narrowed and how much is left, or NULL. The caller frees it. */
char *narrowing_summary(const struct report *report);
