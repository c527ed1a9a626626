/* The functions that format_render() chooses among. Each appends a report that is sorted. */
#pragma once
#include "report/report.h"

struct buffer;
struct report_diff;

void render_text(const struct report *report, unsigned columns, struct buffer *out);
/* Leaves out what the viewer has just shown: histograms, idle locks, notes on idle functions and,
 * unless the target failed, calls in flight. */
void render_text_brief(const struct report *report, unsigned columns, struct buffer *out);

/* The call tree alone, and the saved form with the call tree added. */
void render_tree_csv(const struct report *report, struct buffer *out);
void render_tree_json(const struct report *report, struct buffer *out);

void render_openmetrics(const struct report *report, struct buffer *out);
void render_folded(const struct report *report, struct buffer *out);
void render_pprof(const struct report *report, struct buffer *out);
void render_perfetto(const struct report *report, struct buffer *out);
void render_html(const struct report *report, struct buffer *out);
void render_html_reports(const struct report *reports, size_t count, struct buffer *out);
void render_html_diff(const struct report_diff *diff, struct buffer *out);
