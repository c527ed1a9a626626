/* A comparison of two reports, as text, JSON or CSV. */
#pragma once
#include "report/report_diff.h"
#include "ui/formats/formats.h"

/* columns is as for format_render(). */
void render_diff(enum format format, const struct report_diff *diff, unsigned columns,
                 struct buffer *out);

/* Appends one row's change as safe text: "p50 1.00ms to 2.00ms (+100%)". */
void describe_change(const struct report_diff *diff, const struct diff_row *row,
                     struct buffer *out);
