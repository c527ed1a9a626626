/* CSV cells, as RFC 4180 has them. Each adds the comma before it, unless it begins a line. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct buffer;

/* The text may be untrusted, or NULL. A spreadsheet will not take it for a formula. */
void csv_text(struct buffer *out, const char *text);
void csv_count(struct buffer *out, uint64_t count);
void csv_counts(struct buffer *out, const uint64_t *counts, size_t count);
void csv_end_row(struct buffer *out);
