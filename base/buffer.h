/* A growable run of bytes, always followed by a NUL once anything was added, so that it can hold
 * text too. A zeroed buffer is empty. */
#pragma once
#include <stdarg.h>
#include <stddef.h>

struct buffer {
	char *data;
	size_t size, capacity;
};

void buffer_add(struct buffer *buffer, const void *bytes, size_t size);
void buffer_printf(struct buffer *buffer, const char *format, ...)
        __attribute__((format(printf, 2, 3)));
void buffer_vprintf(struct buffer *buffer, const char *format, va_list args)
        __attribute__((format(printf, 2, 0)));

/* The text so far, borrowed; "" if there is none. */
const char *buffer_text(const struct buffer *buffer);

/* Hands the text (never NULL) to the caller and leaves the buffer empty. */
char *buffer_take(struct buffer *buffer);
void buffer_free(struct buffer *buffer);
