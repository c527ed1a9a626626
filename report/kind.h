/* What a kind of report supplies. The rest of report/ and the formats know a kind only by this
 * table. To add one, write its table in report/kinds/ and name it in report/kinds/list.c.
 *
 * A hook reads its figures with the kind's accessor, and the formats sort the report first. The
 * hooks marked "any report" are also called for reports of other kinds, which may carry figures of
 * this one, and mostly have none. */
#pragma once
#include <jansson.h>

#include "report/report.h"

struct buffer;
struct diff_method;
struct error;
struct metrics;
struct page;

enum {
	STACK_VALUES = 4
};

/* A stack and what was measured there. The first value weighs a flame graph, so it must count
 * nothing twice. The leaf and the stack have at least one frame between them. */
struct weighted_stack {
	const char *leaf; /* if set, one more frame inside the stack's innermost */
	const report_stack *stack;
	uint64_t values[STACK_VALUES];
	size_t owner;    /* the frame whose row it counts for in a comparison; 0 is the innermost */
	double variance; /* of the first value, from one run to the next; for comparing */
	int tid;         /* for a stack_filter only; 0 if it is not known */
};

/* The stack is borrowed, and lasts only for the call. */
typedef void stack_visitor(const struct weighted_stack *stack, void *context);
typedef bool stack_filter(const struct weighted_stack *stack, void *context);

/* What the values of the weighted stacks mean, in pprof's terms. */
struct stack_legend {
	struct stack_value_type {
		const char *name, *unit;
	} types[STACK_VALUES]; /* those not in use have no name, and come last */
	size_t main;           /* the one to show by default */
	size_t first_listed;   /* pprof lists them from this one on, and round to the one before */
	uint64_t period;    /* if the stacks were sampled: how much of `main` a sample stands for */
	uint64_t sample_ns; /* if the first value counts samples: the time that each stands for */
	const char *title;  /* what people call the first value, if not by its name: "live bytes" */
};

static inline const char *stack_legend_title(const struct stack_legend *legend)
{
	return legend->title ?: legend->types[0].name;
}

/* The first value, summed over a report's stacks. */
struct stack_sums {
	uint64_t kept, whole; /* the whole includes what narrowing has left out */
	double variance;      /* of `kept` */
};

struct stack_sums stack_sums_of(const struct report *report); /* its kind must have stacks */

/* Something that one thread did for a while. */
struct timeline_event {
	char *name; /* from malloc; the timeline frees it */
	const char *category;
	int pid, tid;
	uint64_t start_unix_ns, duration_ns;
	const report_stack *stack;
	json_t *(*details)(const void *source); /* optional: makes an object of further facts */
	const void *source;
};

typedef VEC(struct timeline_event) timeline_events;

struct report_kind {
	const char *name;            /* "time" */
	const struct schema *schema; /* of its figures; it also says how they sort and merge */
	const void *empty;           /* zeroed figures */
	const char *main_list;       /* the field that a saved report of this kind must have */
	void (*text)(const struct page *page, const struct report *report);

	/* The rest is optional. A format that needs a missing hook refuses the report. */

	bool takes_patterns; /* "unmatched" is saved even if it is empty */

	/* Fails if two reports of this kind were measured in ways that do not add up. */
	bool (*can_merge)(const struct report *into, const struct report *from, struct error *err);
	const struct diff_method *diff;

	/* Any report: whether its text should be followed by the text of this kind. */
	bool (*adds_text)(const struct page *page, const struct report *report);

	/* Any report: visits the ids of the threads that the figures mention. */
	void (*threads)(const struct report *report, report_thread_visitor *visit, void *context);

	/* What was traced, as in "12 functions", for `sonde status`. The caller frees it. */
	char *(*summary)(const struct report *report);

	/* Renames its frames so that rows are source lines, for --lines. */
	void (*name_lines)(struct report *report);

	/* Adds the text of the source files that the HTML page shows. */
	void (*read_sources)(struct report *report);

	void (*csv)(const struct report *report, struct buffer *out);
	void (*metrics)(const struct report *report, struct metrics *metrics); /* any report */

	/* For folded text, pprof, call trees and flame graphs. Supply both or neither. */
	void (*stacks)(const struct report *report, stack_visitor *visit, void *context);
	struct stack_legend (*stack_legend)(const struct report *report);

	/* For --focus, --ignore and --thread: offers each thread's part of each stack once, and
	 * removes what `keep` refuses. The caller sums that up in the report's `left_out`, which
	 * the kind's shares must count as part of the whole. */
	void (*keep_stacks)(struct report *report, stack_filter *keep, void *context);

	void (*timeline)(const struct report *report, timeline_events *events); /* any report */
	/* Why the timeline will be empty and what to do about it, or NULL. */
	const char *(*timeline_advice)(const struct report *report);

	/* JavaScript that adds to `parts` in ui/formats/html.js. Without it, the page shows the
	 * text. */
	const char *html_script;
};

/* Every kind, and then NULL. It is defined in report/kinds/list.c. */
extern const struct report_kind *const report_kinds[];

#define report_kinds_foreach(kind)                                                                 \
	for (const struct report_kind *const *kind##_at = report_kinds, *kind;                     \
	     (kind = *kind##_at); kind##_at++)
