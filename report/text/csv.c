#include "report/text/csv.h"

#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"
#include "base/text.h"

static bool begins_line(const struct buffer *out)
{
	return !out->size || out->data[out->size - 1] == '\n';
}

void csv_text(struct buffer *out, const char *text)
{
	struct buffer cell = {0};

	text_add_printable(&cell, text);

	const char *at = buffer_text(&cell), *first = at + strspn(at, " ");
	/* Semicolons are quoted too, since some spreadsheets split at them. So is an empty first
	 * cell, or the next cell would seem to begin the line. */
	bool quoted = strpbrk(at, ",;\"") || (!*at && begins_line(out));

	buffer_printf(out, "%s%s%s", begins_line(out) ? "" : ",", quoted ? "\"" : "",
	              *first && strchr("=+-@", *first) ? "'" : "");
	for (; *at; at++)
		buffer_add(out, *at == '"' ? "\"\"" : at, *at == '"' ? 2 : 1);
	buffer_add(out, "\"", quoted);
	buffer_free(&cell);
}

void csv_count(struct buffer *out, uint64_t count)
{
	buffer_printf(out, "%s%" PRIu64, begins_line(out) ? "" : ",", count);
}

void csv_end_row(struct buffer *out)
{
	buffer_add(out, "\n", 1);
}

void csv_counts(struct buffer *out, const uint64_t *counts, size_t count)
{
	for (size_t i = 0; i < count; i++)
		csv_count(out, counts[i]);
}
