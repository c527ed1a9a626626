#include "ui/top/state/columns.h"

#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"
#include "report/kinds/locks.h"
#include "ui/top/terminal/glyphs.h"

enum {
	NAME_WIDTH_FAIR = 32,    /* once names have this, more room widens the sparkline */
	NAME_WIDTH_FOR_SELF = 8, /* the room that names must have to spare for SELF to show */
	NAME_WIDTH_EXTRA = 16,   /* what a wide screen adds to the fair width */
	LOCK_WIDTH_FAIR = 24,
	SPARK_WIDTH_LEAST = 2 * SPARK_DECADES,
	EXACT_COUNT_LIMIT = 10000000,
};

static const struct {
	const char *titles[2]; /* by window */
	int widths[2];
} specs[COLUMN_COUNT] = {
        [COLUMN_CALLS] = {{"CALLS/s", "CALLS"}, {9, 10}},
        [COLUMN_TIME] = {{"TIME/s", "TIME"}, {9, 8}},
        [COLUMN_SELF] = {{"SELF/s", "SELF"}, {9, 9}},
        [COLUMN_P50] = {{"P50", "P50"}, {8, 8}},
        [COLUMN_P99] = {{"P99", "P99"}, {8, 8}},
        [COLUMN_MAX] = {{"MAX", "MAX"}, {8, 8}},
        [COLUMN_KIND] = {{"KIND", "KIND"}, {10, 10}},
        [COLUMN_ACQUIRED] = {{"TAKEN/s", "TAKEN"}, {10, 10}},
        [COLUMN_WAIT] = {{"WAIT/s", "WAIT"}, {9, 9}},
        [COLUMN_CONTENDED] = {{"CONTENDED", "CONTENDED"}, {11, 11}},
        [COLUMN_WAIT_P99] = {{"WAIT P99", "WAIT P99"}, {10, 10}},
        [COLUMN_WAITERS] = {{"WAITERS", "WAITERS"}, {9, 9}},
        [COLUMN_HELD_BY] = {{"HELD BY", "HELD BY"}, {15, 15}},
};

const char *column_title(enum column column, enum window window)
{
	return specs[column].titles[window];
}

int column_width(enum column column, enum window window)
{
	return specs[column].widths[window];
}

static double amount(const struct figures *figures, uint64_t total, enum window window)
{
	return window == WINDOW_WHOLE ? (double)total : figures_rate(figures, total);
}

/* Higher for a word that comes earlier, by its first two letters. */
static double alphabetical(const char *word)
{
	return word && word[0] ? -(word[0] * 256 + word[1]) : 0;
}

/* A wait counts in every window that it lasts into, even if it began before. */
static double contended_percent(const struct row *row, const struct figures *figures)
{
	uint64_t waits =
	        MAX_OF(figures->returns, MAX_OF(row->lock->waiting_now, figures->total_ns > 0));

	return waits ? 100.0 * (double)waits / (double)MAX_OF(figures->calls, waits) : 0;
}

double column_value(enum column column, const struct row *row, enum window window)
{
	const struct figures *figures = row_figures(row, window);

	switch (column) {
	case COLUMN_CALLS:
	case COLUMN_ACQUIRED:
		return amount(figures, figures->calls, window);
	case COLUMN_TIME:
	case COLUMN_WAIT:
		return amount(figures, figures_outer_ns(figures), window);
	case COLUMN_SELF:
		return amount(figures, figures_self_ns(figures), window);
	case COLUMN_P50:
		return (double)series_percentile(&row->series, figures, 50);
	case COLUMN_P99:
		return (double)series_percentile(&row->series, figures, 99);
	case COLUMN_WAIT_P99:
		/* A wait that is still going on may have added nothing to the recent histogram. */
		return (double)(figures->histogram.count || !row->lock->waiting_now
		                        ? series_percentile(&row->series, figures, 99)
		                        : row->lock->max_wait_ns);
	case COLUMN_MAX:
		return (double)series_percentile(&row->series, figures, 100);
	case COLUMN_CONTENDED:
		return contended_percent(row, figures);
	case COLUMN_KIND:
		return alphabetical(row->lock->kind);
	case COLUMN_WAITERS:
		return (double)row->lock->waiting_now;
	case COLUMN_HELD_BY:
		return row->lock->held_by;
	default:
		return 0;
	}
}

static struct column_text as_text(const char *text)
{
	struct column_text result;

	snprintf(result.text, sizeof(result.text), "%s", text);
	return result;
}

static bool is_rate(enum column column)
{
	return column == COLUMN_TIME || column == COLUMN_SELF || column == COLUMN_WAIT;
}

/* Time per second stays in seconds, since it then reads as a number of busy threads. */
static struct column_text seconds_text(uint64_t ns)
{
	struct column_text result;

	snprintf(result.text, sizeof(result.text), "%ss", text_count(ns / NS_PER_S).text);
	return result;
}

static struct column_text rough_text(uint64_t ns)
{
	struct column_text result;

	snprintf(result.text, sizeof(result.text), "~%.8s", text_duration_short(ns).text);
	return result;
}

static struct column_text holder_text(const struct model *model, const struct report_lock *lock)
{
	if (lock->held_by > 0)
		return as_text(model_thread_label(model, lock->held_by).text);
	return as_text(lock->waiting_now || lock->held_by ? "?" : "-");
}

struct column_text column_text(enum column column, const struct model *model, const struct row *row,
                               enum window window)
{
	double value = column_value(column, row, window);
	uint64_t whole = (uint64_t)fmin(round(value), 0x1p63);

	if ((column == COLUMN_ACQUIRED || column == COLUMN_CONTENDED) &&
	    report_lock_only_waits(row->lock))
		return as_text("-");
	switch (column) {
	case COLUMN_CALLS:
	case COLUMN_ACQUIRED:
		if (window == WINDOW_WHOLE && whole < EXACT_COUNT_LIMIT)
			return as_text(text_count(whole).text);
		return as_text(text_count_short(value).text);
	case COLUMN_CONTENDED:
		return as_text(text_percent(value).text);
	case COLUMN_KIND:
		return as_text(row->lock->kind ? row->lock->kind : "?");
	case COLUMN_WAITERS:
		return as_text(text_count(whole).text);
	case COLUMN_HELD_BY:
		return holder_text(model, row->lock);
	default:
		if (!whole && !row_figures(row, window)->histogram.count)
			return as_text("-");
		if (window == WINDOW_RECENT && whole >= 60 * NS_PER_S && is_rate(column))
			return seconds_text(whole);
		if (column == COLUMN_TIME && figures_error_ns(row_figures(row, window)))
			return rough_text(whole);
		return as_text(text_duration_short(whole).text);
	}
}

/* The width that the other columns leave for the name. */
static int spare(const struct columns *columns, int width, enum window window)
{
	width -= 1 + (columns->spark_width ? SPARK_GAP + columns->spark_width : 0);
	for (size_t i = 0; i < columns->count; i++)
		width -= column_width(columns->shown[i], window);
	return width;
}

static void drop(struct columns *columns, enum column column)
{
	size_t kept = 0;

	for (size_t i = 0; i < columns->count; i++)
		if (columns->shown[i] != column)
			columns->shown[kept++] = columns->shown[i];
	columns->count = kept;
}

struct columns columns_of_functions(int width, enum window window, int name_wants, int name_needs)
{
	struct columns columns = {
	        .spark_width = SPARK_WIDTH_LEAST,
	        .shown = {COLUMN_CALLS, COLUMN_TIME, COLUMN_SELF, COLUMN_P50, COLUMN_P99,
	                  COLUMN_MAX},
	        .count = 6,
	};
	int fair = MAX_OF(MIN_OF(name_wants, NAME_WIDTH_FAIR), name_needs);

	if (spare(&columns, width, window) < MIN_OF(fair, name_needs + NAME_WIDTH_FOR_SELF))
		drop(&columns, COLUMN_SELF);
	if (spare(&columns, width, window) < name_needs)
		drop(&columns, COLUMN_MAX);
	if (spare(&columns, width, window) < name_needs)
		columns.spark_width = 0;
	if (spare(&columns, width, window) < name_needs)
		drop(&columns, COLUMN_P50);
	while (columns.spark_width && columns.spark_width < SPARK_WIDTH_LIMIT &&
	       spare(&columns, width, window) - SPARK_DECADES >= fair)
		columns.spark_width += SPARK_DECADES;
	columns.name_width =
	        MIN_OF(spare(&columns, width, window), MAX_OF(name_wants, fair + NAME_WIDTH_EXTRA));
	return columns;
}

struct columns columns_of_locks(int width, enum window window, int name_wants)
{
	static const enum column expendable[] = {COLUMN_ACQUIRED, COLUMN_KIND, COLUMN_WAITERS,
	                                         COLUMN_HELD_BY, COLUMN_CONTENDED};
	struct columns columns = {
	        .shown = {COLUMN_KIND, COLUMN_ACQUIRED, COLUMN_WAIT, COLUMN_CONTENDED,
	                  COLUMN_WAIT_P99, COLUMN_WAITERS, COLUMN_HELD_BY},
	        .count = 7,
	};

	for (size_t i = 0; i < ARRAY_SIZE(expendable); i++) {
		int needs = expendable[i] == COLUMN_ACQUIRED ? LOCK_WIDTH_FAIR : NAME_COLUMN_LEAST;

		if (spare(&columns, width, window) < needs)
			drop(&columns, expendable[i]);
	}
	columns.name_width = MIN_OF(spare(&columns, width, window),
	                            MAX_OF(name_wants, NAME_WIDTH_FAIR + NAME_WIDTH_EXTRA));
	return columns;
}

enum column columns_beside(const struct columns *columns, enum column column, int direction)
{
	size_t places = columns->count + 1, at = 0;

	for (size_t i = 0; i < columns->count; i++)
		if (columns->shown[i] == column)
			at = i + 1;
	at = (at + (direction < 0 ? places - 1 : 1)) % places;
	return at ? columns->shown[at - 1] : COLUMN_NAME;
}
