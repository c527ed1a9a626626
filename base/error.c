#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void write_at(struct error *err, size_t at, const char *format, va_list args)
{
	vsnprintf(err->message + at, sizeof(err->message) - at, format, args);
}

bool error_set(struct error *err, const char *format, ...)
{
	va_list args;

	if (!err)
		return false;
	err->code = 0;
	va_start(args, format);
	write_at(err, 0, format, args);
	va_end(args);
	return false;
}

bool error_set_errno(struct error *err, int code, const char *format, ...)
{
	va_list args;

	if (!err)
		return false;
	err->code = code;
	va_start(args, format);
	write_at(err, 0, format, args);
	va_end(args);
	error_append(err, ": %s", strerror(code));
	return false;
}

void error_append(struct error *err, const char *format, ...)
{
	va_list args;

	if (!err)
		return;
	va_start(args, format);
	write_at(err, strlen(err->message), format, args);
	va_end(args);
}
