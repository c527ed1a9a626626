/* Where a report goes: a stream, or a file that is replaced by renaming. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "ui/formats/formats.h"
#include "ui/formats/narrow.h"

struct error;
struct output;

/* Checks that path can be written, without creating or changing it; NULL and "-" are standard
 * output. Call it before tracing starts. The result outlives a change of directory, and its
 * descriptors are closed on exec. On failure returns NULL and fills err. */
struct output *output_open(const char *path, enum format format, struct error *err);

/* Applies --lines, --tree and, unless it is NULL, the narrowing to its reports. It borrows the
 * narrowing. JSON and pprof have the lines anyway. */
void output_shape(struct output *output, bool lines, bool tree, const struct narrowing *narrowing);

/* Narrows, sorts, renders and writes a report. A regular file is replaced whole or not at all, each
 * time; but text, whose intervals follow each other, is added to after the first time. Says once if
 * the format has nothing to show. */
bool output_report(struct output *output, struct report *report, struct error *err);

/* The same for the reports of one HTML page. Any other format takes just one. */
bool output_reports(struct output *output, struct report *reports, size_t count, struct error *err);

/* The same for bytes that are already rendered. */
bool output_write(struct output *output, const void *bytes, size_t size, struct error *err);

/* The width of the terminal that it writes to, or 0. */
unsigned output_columns(const struct output *output);

/* Accepts NULL. */
void output_close(struct output *output);
