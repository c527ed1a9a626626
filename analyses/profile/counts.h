/* Counts samples by their chain of functions, in bounded memory. Thread-safe. */
#pragma once

struct report;
struct sample;
struct sample_counts;

struct sample_counts *sample_counts_create(void);
void sample_counts_destroy(struct sample_counts *counts); /* accepts NULL */

/* Fit to be a sampler's handler, with the counts as its context. */
void sample_counts_add(void *context, const struct sample *sample);

/* Adds the samples so far to report_profile(report)->samples, by name, and says what they leave
 * out. Kernel frames end in "_[k]", as flame graph tools expect. */
void sample_counts_report(struct sample_counts *counts, struct report *report);
