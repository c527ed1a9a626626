/* The formats of a report. docs/reports.md describes them. */
#pragma once
#include <stdbool.h>

#include "report/report.h"

struct buffer;
struct error;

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

/* Text, JSON or CSV: the formats of a table that is not a report. */
static inline bool format_is_tabular(enum format format)
{
	return format <= FORMAT_CSV;
}

/* Whether that kind of report comes in that format. Failure is a usage error: ask first. */
bool format_check(enum format format, const struct report_kind *kind, struct error *err);

/* Why the report will have nothing to show in that format, and the remedy; or NULL. */
const char *format_advice(enum format format, const struct report *report);

/* Appends the report in a format that applies to it. Text is laid out for `columns`, or with whole
 * names if that is 0. Sorts the report. */
void format_render(enum format format, struct report *report, unsigned columns, struct buffer *out);
