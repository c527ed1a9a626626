/* What changed between two reports of one kind. A diff borrows from both reports. */
#pragma once
#include "report/report.h"

struct error;
struct schema;

/* The ways to sum up the durations of a row. */
enum diff_measure {
	DIFF_P50,
	DIFF_P90,
	DIFF_P99,
	DIFF_MEAN,
	DIFF_MEASURES,
};

enum diff_figures {
	DIFF_OF_DURATIONS, /* a side has every measure, and the user chooses one */
	DIFF_OF_MEANS,     /* a side has only ns[DIFF_MEAN] */
	DIFF_OF_SHARES,    /* a side has share_percent, which is 0 where the row is absent */
	DIFF_OF_AMOUNTS,   /* a side has an amount, which is 0 where the row is absent */
};

struct diff_side {
	uint64_t count; /* of the events behind the figures; 0 if the row is absent */
	uint64_t ns[DIFF_MEASURES];
	double share_percent; /* for DIFF_OF_SHARES */
	uint64_t amount;      /* for DIFF_OF_AMOUNTS: of the stacks' first value, in one run */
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
	bool is_steady;   /* the same only because it is as it was for each run or second */
	uint32_t depth;   /* in a tree */
	double chance;    /* of seeing such a change if nothing had changed */
	double change;    /* in percent; of a share, in percentage points */
	double weight;    /* the time or share gained in all, which orders the rows */
};

struct report_diff {
	const struct report *before, *after;
	const struct diff_method *method;
	enum diff_figures figures;
	enum diff_measure measure; /* what the verdicts go by */
	VEC(struct diff_row) rows; /* by verdict, then the weightiest first */
	size_t compared;           /* rows that are on both sides */
};

/* Gives the rows of two reports names that both runs can have. Call it before comparing. */
void report_diff_prepare(struct report *before, struct report *after);

/* Fills *diff, or fails if the reports do not compare. Release the result with
 * vec_free(&diff->rows). */
bool report_diff(const struct report *before, const struct report *after, enum diff_measure measure,
                 struct report_diff *diff, struct error *err);

/* By how much `after` exceeds `before`; a time of 0 counts as 1 ns. */
double diff_change_percent(uint64_t before_ns, uint64_t after_ns);

const char *diff_measure_name(enum diff_measure measure); /* "p50" */

/* "slower", or for an amount that is no time, "larger". */
const char *diff_verdict_name(const struct report_diff *diff, enum diff_verdict verdict);

/* ---- For the kinds of report ---- */

/* The chance that is accepted of calling any row slower when nothing has changed. */
#define DIFF_FALSE_ALARM_CHANCE 0.03

/* Taking the probes' cost out leaves about this much doubt in a time that was taken on jumps. */
#define DIFF_ERROR_NS UINT64_C(15)

/* How the reports of one kind compare. */
struct diff_method {
	enum diff_figures figures;
	const char *figure_name;             /* "share of samples"; NULL for the measure's name */
	const char *row_title, *count_title; /* of two columns; the second may be NULL */
	/* Adds the rows, with the functions below, or fails if the two reports do not compare. It
	 * may give the diff another method, whose words suit these reports better. */
	bool (*add_rows)(struct report_diff *diff, struct error *err);

	/* The rest is optional. */
	void (*prepare)(struct report *before, struct report *after); /* see report_diff_prepare */
	/* How much the target did, which its stacks' amounts are divided by. */
	uint64_t (*work)(const struct report *report);
	const char *work_noun; /* "acquisition" */
};

/* Gives the row its verdict and adds it. The caller has set its change, weight and chance. */
void diff_add_row(struct report_diff *diff, struct diff_row row, bool is_measurable);

/* Also works out the change and the weight. A change of up to error_ns is not measurable. */
void diff_add_timed_row(struct report_diff *diff, struct diff_row row, uint64_t error_ns);

/* Matches the items of two VECs by name, and calls `add` for each pair. An item that has no match
 * is paired with NULL. */
void diff_add_pairs(struct report_diff *diff, const struct schema *schema, const void *before,
                    const void *after,
                    void (*add)(struct report_diff *diff, const void *then, const void *now));
