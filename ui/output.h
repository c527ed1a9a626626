/* Where a report goes, and in what format. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "stats/report.h"

struct buffer;
struct error;
struct output;

enum format {
	FORMAT_TEXT,
	FORMAT_JSON,
	FORMAT_CSV,
	FORMAT_OPENMETRICS,
	FORMAT_FOLDED,
	FORMAT_PPROF,
	FORMAT_PERFETTO,
	FORMAT_HTML,
};

/* The format of that name. The error lists the names. */
bool format_parse(const char *name, enum format *format, struct error *err);
const char *format_name(enum format format); /* NULL past the last */

/* Whether reports of that kind come in that format. Ask before tracing: failure is a usage error.
 */
bool format_check(enum format format, enum report_kind kind, struct error *err);

/* Appends the report in a format that applies to it. Text is laid out for `columns`, or with whole
 * names if that is 0. Sorts the report. */
void format_render(enum format format, struct report *report, unsigned columns, struct buffer *out);

/* Checks that path can be written, without creating or changing it; NULL and "-" are standard
 * output. Call it before tracing starts. The result outlives a change of directory, and its
 * descriptors are closed on exec. On failure returns NULL and fills err. */
struct output *output_open(const char *path, enum format format, struct error *err);

/* Sorts, renders and writes a report. A regular file is replaced whole or not at all, each time;
 * but text, whose intervals follow each other, is added to after the first time. */
bool output_report(struct output *output, struct report *report, struct error *err);

/* The same for bytes that are already rendered. */
bool output_write(struct output *output, const void *bytes, size_t size, struct error *err);

/* The width of the terminal that it writes to, or 0. */
unsigned output_columns(const struct output *output);

/* Accepts NULL. */
void output_close(struct output *output);
