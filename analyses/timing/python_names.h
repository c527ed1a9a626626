/* How Python functions are named: FILE.py:FUNCTION, where either part may be a glob. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct pattern;

bool python_pattern_is(const struct pattern *pattern);

/* The file is matched by the end of its path, and a name with no glob by its last components. */
bool python_pattern_fits_file(const struct pattern *pattern, const char *path);
bool python_pattern_fits_name(const struct pattern *pattern, const char *qualified);

struct python_definition {
	char *name; /* qualified */
	uint32_t line;
};

typedef VEC(struct python_definition) python_definition_vec;

/* Appends each function that the source defines with `def`. The caller frees the names. */
void python_definitions(const char *source, python_definition_vec *out);

/* Before 3.11, code does not know its qualified name. This works it out from the indentation of
 * the source, and gives the plain name if that does not show the function at that line. The caller
 * frees it. */
char *python_qualify(const char *source, const char *name, uint32_t first_line);
