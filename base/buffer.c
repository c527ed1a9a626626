#include "base/buffer.h"

#include <stdio.h>
#include <string.h>

#include "base/vec.h"

static char *make_room(struct buffer *buffer, size_t size)
{
	buffer->data = vec_grow(buffer->data, &buffer->capacity, buffer->size + size + 1, 1);
	return buffer->data + buffer->size;
}

void buffer_add(struct buffer *buffer, const void *bytes, size_t size)
{
	char *end = make_room(buffer, size);

	if (size)
		memcpy(end, bytes, size);
	end[size] = '\0';
	buffer->size += size;
}

void buffer_vprintf(struct buffer *buffer, const char *format, va_list args)
{
	va_list copy;

	va_copy(copy, args);
	int length = vsnprintf(NULL, 0, format, copy);

	va_end(copy);
	if (length < 0)
		return;
	vsnprintf(make_room(buffer, (size_t)length), (size_t)length + 1, format, args);
	buffer->size += (size_t)length;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	buffer_vprintf(buffer, format, args);
	va_end(args);
}

const char *buffer_text(const struct buffer *buffer)
{
	return buffer->size ? buffer->data : "";
}

char *buffer_take(struct buffer *buffer)
{
	buffer_add(buffer, "", 0);
	char *text = buffer->data;

	*buffer = (struct buffer){0};
	return text;
}

void buffer_free(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){0};
}
