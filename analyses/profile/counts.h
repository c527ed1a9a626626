/* Counts samples by their stacks, in bounded memory. Thread-safe. */
#pragma once

struct report;
struct sample;
struct sample_counts;

struct sample_counts *sample_counts_create(void);
void sample_counts_destroy(struct sample_counts *counts); /* accepts NULL */

/* A sampler's handler, whose context is the counts. */
void sample_counts_add(void *context, const struct sample *sample);

/* Adds the samples so far to the report, by name, with a note on what they leave out. */
void sample_counts_report(struct sample_counts *counts, struct report *report);
