/* A report as plain data: what an analysis fills in, what JSON saves, and what every format is
 * rendered from. This file has what all reports share, and report/kinds/ has the figures of each
 * kind. docs/reports.md describes the saved form.
 *
 * Each of these structs is empty when zeroed, and 0 or NULL means unknown or not kept. The report
 * owns every string (from malloc) and vector in it, and report_free() releases them all. Strings
 * may hold any bytes: the writers make them safe. Fields named *_unix_ns are CLOCK_REALTIME. Use a
 * report from one thread at a time. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"
#include "report/stack.h"
#include "stats/heatmap.h"
#include "stats/histogram.h"

struct error;
struct report_kind;

enum {
	REPORT_VERSION = 1
};

typedef VEC(char *) report_strings;
typedef VEC(int) report_ids;

#define REPORT_WHOLE_SYSTEM "the whole system" /* the command of such a run */

struct report_run {
	char *command; /* the target's command line */
	char *host;
	report_ids pids; /* the first is the one that was launched or named first */
	uint64_t start_unix_ns, duration_ns;
	bool exited;     /* the target ended while traced */
	int exit_status; /* if it did: 128+N for signal N, as in a shell */
};

struct report_thread {
	int pid, tid;
	char *name;
};

struct report_loss {
	char *reason; /* completes "lost N events: ...", such as "calls nested too deep" */
	uint64_t count;
};

/* How much of one of the stacks' values was removed by narrowing. */
struct report_left_out {
	char *name; /* as in the kind's stack_legend */
	uint64_t amount;
};

/* The figures of one kind. Most reports have only the part of their own kind, but the viewer's
 * time report may carry locks too. */
struct report_part {
	const struct report_kind *kind;
	void *figures;
};

struct report {
	const struct report_kind *kind;     /* needed to save, merge, compare or render it */
	struct report_run run;              /* for a merged report, a summary of merged_runs */
	VEC(struct report_run) merged_runs; /* empty unless this is a merge */
	uint64_t interval_start_ns; /* after report_subtract(): how far into the run it begins */
	bool is_interval;
	VEC(struct report_thread) threads; /* optional, for names */
	VEC(struct report_loss) losses;    /* JSON's "lost" is their sum */
	report_strings warnings;           /* sentences: what the user should act on */
	report_strings notes;              /* sentences: what helps to read the figures */
	report_strings unmatched;          /* patterns that never matched */
	double overhead_percent;           /* estimated slow-down of the target */
	double overhead_least_percent, overhead_most_percent; /* or 0, if there is no range */
	report_strings narrowed_by; /* the options of each narrowing: "--focus parse" */
	VEC(struct report_left_out) left_out;
	bool shows_tree; /* a call tree stands in for lists of paths; it is not saved */
	VEC(struct report_part) parts;
};

/* Returns the report's figures of that kind. If it has none yet, empty ones are added. */
void *report_part(struct report *report, const struct report_kind *kind);

/* The same for a reader. If the report has none, it returns the kind's shared empty figures. */
const void *report_read_part(const struct report *report, const struct report_kind *kind);

/* Builds a kind's accessor, which gives its figures as a `type *`: const if the report is. */
#define REPORT_PART(whole, kind, type)                                                             \
	_Generic((whole), \
	        const struct report *: (const type *)report_read_part(whole, kind), \
	        struct report *: (type *)report_part((struct report *)(whole), kind))

/* Frees what the report holds, and leaves it zeroed. */
void report_free(struct report *report);

/* Makes *copy, which is overwritten, a deep copy. */
void report_copy(struct report *copy, const struct report *report);

/* Puts every list in the order it is shown in: the heaviest, worst, slowest or oldest first. */
void report_sort(struct report *report);

typedef void report_thread_visitor(int tid, void *context);

/* Visits the id of each thread that the figures mention. An id may be 0, or come twice. */
void report_visit_threads(const struct report *report, report_thread_visitor *visit, void *context);

/* Counts dropped events under a reason, which is copied. Ignores a count of 0. */
void report_add_loss(struct report *report, const char *reason, uint64_t count);
uint64_t report_lost(const struct report *report);

/* How much narrowing has removed of the value with that name in the kind's stack_legend. */
uint64_t report_left_out(const struct report *report, const char *name);

/* Whether the same options have narrowed both, or none. If not, their figures do not go together.
 */
bool report_narrowed_alike(const struct report *a, const struct report *b, struct error *err);

/* Adds a string to a list such as report.warnings, unless it is there already. */
void report_add_string(report_strings *list, const char *format, ...)
        __attribute__((format(printf, 2, 3)));

/* Breaks ties, so that equal reports always look the same. NULL counts as "". */
int report_compare_text(const char *a, const char *b);

/* The name of the traced program, without folder or arguments. The caller frees it. */
char *report_program(const struct report *report);
