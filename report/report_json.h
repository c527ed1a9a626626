/* The saved form of a report, which is also how the daemon sends one. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct buffer;
struct error;
struct report;

/* Appends the report as one JSON object and a newline. The text is always valid UTF-8. */
void report_to_json(const struct report *report, struct buffer *out);

/* Reads untrusted text into *report, which is overwritten, and is left zeroed on failure. Fields
 * that this version does not know are ignored. The message does not name the file. */
bool report_from_json(const char *text, size_t size, struct report *report, struct error *err);
