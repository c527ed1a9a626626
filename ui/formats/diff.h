/* A comparison of two reports, as text, JSON, CSV or a page. */
#pragma once
#include "report/report_diff.h"
#include "ui/formats/formats.h"

static inline bool format_compares(enum format format)
{
	return format_is_tabular(format) || format == FORMAT_HTML;
}

/* columns is as for format_render(). It has a call tree if the later report shows one. */
void render_diff(enum format format, const struct report_diff *diff, unsigned columns,
                 struct buffer *out);

/* Appends one row's change as safe text: "p50 1.00ms to 2.00ms (+100%)". */
void describe_change(const struct report_diff *diff, const struct diff_row *row,
                     struct buffer *out);

/* Appends the JSON that html_diff.js draws. */
void describe_diff_for_page(const struct report_diff *diff, struct buffer *out);
