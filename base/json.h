/* Glue between jansson and the rest of base/. */
#pragma once
#include <jansson.h>

struct buffer;

/* A JSON string of any bytes, made valid by text_add_utf8(). NULL gives "". */
json_t *json_text(const char *text);

/* Appends the value in compact form, and releases it. Everything but ASCII is escaped, so that no
 * control character can reach a terminal. */
void json_append(struct buffer *out, json_t *value);
