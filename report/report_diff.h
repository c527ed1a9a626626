/* What changed between two reports of one kind. A diff borrows its names from them. */
#pragma once
#include "report/report.h"

struct error;

/* The figures of one call of a function. Locks have only the mean, of the wait per acquisition. */
enum diff_measure {
	DIFF_P50,
	DIFF_P90,
	DIFF_P99,
	DIFF_MEAN,
	DIFF_MEASURES,
};

struct diff_side {
	uint64_t count; /* of returns, acquisitions or samples; 0 if it is absent */
	uint64_t ns[DIFF_MEASURES];
	double share_percent; /* in a profile */
};

enum diff_verdict {
	DIFF_SLOWER,
	DIFF_FASTER,
	DIFF_SAME, /* within what can be measured, or within the sampling error */
	DIFF_NEW,
	DIFF_GONE,
};

struct diff_row {
	const char *name, *object;
	struct diff_side before, after;
	enum diff_verdict verdict;
	bool is_in_doubt; /* it is the same only because its change is within the sampling error */
	double chance;    /* of such a change if nothing had changed */
	double change;    /* in percent; in a profile, in points of share */
	double weight;    /* the time or share gained in all, which orders the rows */
};

struct report_diff {
	const struct report_kind *kind;
	enum diff_measure measure; /* what verdicts go by */
	VEC(struct diff_row) rows; /* by verdict, then the weightiest first */
	size_t compared;           /* rows that are on both sides */
};

/* Fills *diff. Fails if the kinds differ. Release the result with vec_free(&diff->rows). */
bool report_diff(const struct report *before, const struct report *after, enum diff_measure measure,
                 struct report_diff *diff, struct error *err);

/* By how much `after` exceeds `before`; a time of 0 counts as 1 ns. */
double diff_change_percent(uint64_t before_ns, uint64_t after_ns);

const char *diff_measure_name(enum diff_measure measure); /* "p50" */
const char *diff_verdict_name(enum diff_verdict verdict); /* "slower" */
