/* Counts samples by their stacks, in bounded memory. Thread-safe. */
#pragma once
#include "report/kinds/profile.h"

struct report;
struct sample;
struct sample_counts;
struct stack_table;

enum profile_detail {
	PROFILE_TAKEN, /* as PROFILE_NAMES, but without the samples that are still fresh */
	PROFILE_NAMES, /* reads no debug information */
	PROFILE_LINES,
	PROFILE_SOURCES, /* also the text of source files that only the target can see */
};

struct sample_counts *sample_counts_create(void);
void sample_counts_destroy(struct sample_counts *counts); /* accepts NULL */

/* Returns true if it is the first sample since sample_counts_take_fresh. */
bool sample_counts_add(struct sample_counts *counts, const struct sample *sample);

/* Adds to a report, by name, the samples that have come since the last call. Only the thread that
 * reports may call it. */
void sample_counts_take_fresh(struct sample_counts *counts, struct report *report);

/* Adds the samples so far to the report, by name, with a note on what they leave out. */
void sample_counts_report(struct sample_counts *counts, enum profile_detail detail,
                          struct report *report);

/* Closes the files that no process has any more. Only the thread that reports may call it. */
void sample_counts_trim(struct sample_counts *counts);

/* Adds to a profile's sources the files of some samples that the table has named. */
void profile_list_sources(const struct stack_table *table, const report_samples *samples,
                          struct report_profile *profile);
