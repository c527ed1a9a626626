/* Where the time of slow calls went. The rules at the top of report/report.h apply. */
#pragma once
#include "report/kind.h"

/* An unbroken stretch of one call. */
struct why_episode {
	uint64_t at_ns; /* from the call's start */
	uint64_t duration_ns;
};

typedef VEC(struct why_episode) why_episodes;

/* A wait or, with only `ns`, `under` and `stack`, a place where the thread was seen running. */
struct report_cause {
	char *syscall;
	char *on;    /* a path, a peer's address, a lock, "page fault"; NULL if it is unknown */
	char *under; /* the innermost function that is not a system library's */
	int holder;  /* the thread that had the lock */
	uint64_t ns;
	report_stack stack;
	why_episodes episodes; /* the longest, and only for a single call */
};

typedef VEC(struct report_cause) report_causes;

struct report_why {
	uint64_t calls;                                      /* 0 if it is not known */
	uint64_t cpu_ns, runnable_ns, blocked_ns, unseen_ns; /* they add up to the durations */
	report_causes waits;                                 /* within blocked_ns */
	report_causes running;                               /* within cpu_ns */
	why_episodes runnable_episodes;
};

extern const struct schema report_why_schema, report_wait_schema, report_running_schema;

uint64_t report_why_total_ns(const struct report_why *why); /* 0 if no call was explained */

/* ---- In words ---- */

struct why_line {
	uint64_t ns;
	char *text;                /* "recv from 127.0.0.1:5432, under load_user" */
	const report_stack *stack; /* the commonest of that line, borrowed; or NULL */
};

typedef VEC(struct why_line) why_lines;

/* All of the time, the largest part first. Waits share a line only if they have the same path from
 * the function, which may be NULL for a single call. */
why_lines report_why_lines(const struct report_why *why, const char *function);
void why_lines_free(why_lines *lines);

/* The caller frees each of these. They give, in turn:
 *   92% of the slow calls' time: recv from 127.0.0.1:5432, under load_user
 *   running 5.0%, runnable 1.2%, blocked 93%, unseen 0.8%
 *   recv from 127.0.0.1:5432 */
char *report_why_sentence(const struct report_why *why);
char *report_why_split(const struct report_why *why);
char *report_wait_text(const struct report_cause *wait);

/* ---- For the formats ---- */

/* Adds the split and the largest parts, each with its stack as far out as the timed function. */
void page_why(const struct page *page, unsigned indent, size_t most, const char *function,
              const struct report_why *why);

json_t *report_why_details(const struct report_why *why);

/* Adds the episodes of a call's waits, each inside the call's own event. */
void report_why_add_events(const struct report_why *why, struct timeline_event call,
                           timeline_events *events);

/* Of the events from `first` on, drops those that repeat an episode: nested calls share theirs. */
void report_why_drop_repeats(timeline_events *events, size_t first);
