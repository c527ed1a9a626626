#include "base/json.h"

#include "base/buffer.h"
#include "base/text.h"

json_t *json_text(const char *text)
{
	json_t *string = json_string(text);

	if (string)
		return string;

	struct buffer valid = {0};

	text_add_utf8(&valid, text);
	string = json_string(buffer_text(&valid));
	buffer_free(&valid);
	return string;
}

static int add_to_buffer(const char *bytes, size_t size, void *out)
{
	buffer_add(out, bytes, size);
	return 0;
}

void json_append(struct buffer *out, json_t *value)
{
	json_dump_callback(value, add_to_buffer, out,
	                   JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY |
	                           JSON_REAL_PRECISION(15));
	json_decref(value);
}
