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

/* Whether it is text, JSON or CSV, the only formats of listings. */
static inline bool format_is_tabular(enum format format)
{
	return format <= FORMAT_CSV;
}

/* Whether that kind of report comes in that format. If not, that is a usage error, so check before
 * tracing starts. */
bool format_check(enum format format, const struct report_kind *kind, struct error *err);

/* Why the report will have nothing to show in that format, and the remedy; or NULL. */
const char *format_advice(enum format format, const struct report *report);

/* Sorts the report and appends it in a format that format_check() accepts. Text is fitted to
 * `columns`, or keeps whole names if that is 0. */
void format_render(enum format format, struct report *report, unsigned columns, struct buffer *out);

/* The same for one HTML page, with a tab for each of the reports. */
void format_render_page(struct report *reports, size_t count, struct buffer *out);
