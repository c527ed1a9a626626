/* C++ and Rust names as they stand in the source. The caller frees every result. */
#pragma once
#include <stdbool.h>

bool demangle_applies(const char *raw); /* a quick look at the prefix */

/* The name to show: with a C++ function's parameters, without Rust's hash, and raw itself if it
 * is not mangled. */
char *demangle(const char *raw);

/* The same with no parameters, and no suffix of the compiler's such as ".isra.0". */
char *demangle_short(const char *raw);

/* The same with everything: a template's return type, and Rust's hash. */
char *demangle_long(const char *raw);

/* Removes template arguments and ABI tags from a demangled name, in place. */
void demangle_drop_templates(char *name);
