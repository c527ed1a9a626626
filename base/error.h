/* Errors as values. A message says what failed, on what, and what the user can do about it. */
#pragma once
#include <stdbool.h>

struct error {
	int code; /* an errno value, or 0 */
	char message[1024];
};

/* Both fill err, which may be NULL, and return false: `return error_set(err, ...);`. */
bool error_set(struct error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Ends the message with ": " and the text of code. */
bool error_set_errno(struct error *err, int code, const char *format, ...)
        __attribute__((format(printf, 3, 4)));

/* Adds to the end of a message that is already set. */
void error_append(struct error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));
