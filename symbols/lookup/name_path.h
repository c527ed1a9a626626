/* A function's name as a list of parts, such as namespace, class and method, whether a person typed
 * it or a demangler wrote it, and in C++, Rust, Go or Fortran. Plain text; any thread. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "symbols/lookup/pattern.h"

enum {
	NAME_PARTS_MOST = 24
};

/* Borrowed text. It is absent, not just empty, if start is NULL. */
struct name_span {
	const char *start;
	size_t length;
};

struct name_part {
	struct name_span name;       /* for an operator, what follows that word */
	struct name_span arguments;  /* of a template or generic, without their brackets */
	struct name_span parameters; /* without their brackets */
	struct name_span qualifiers; /* what follows those, such as "const" */
	struct name_span number;     /* of a closure */
	bool is_closure, is_operator;
	bool is_pointer; /* Go's (*T) */
};

/* Unnamed and inline namespaces are left out. Rust's <Type as Trait>::method has the parts of
 * Type::method. */
struct name_path {
	struct name_part parts[NAME_PARTS_MOST];
	size_t count;
	struct name_span trait;
	size_t type_count; /* with a trait, how many parts are the type's */
};

/* False if text is not such a name. The path borrows the text. */
bool name_path_parse(const char *text, struct name_path *out);

/* Whether typed is the whole of actual, or its last parts. What typed leaves out of a part, such as
 * its parameters, may be anything. A trait's name may stand for the type's. */
enum name_fit name_path_fit(const struct name_path *typed, const struct name_path *actual,
                            bool ignores_case);

/* The parts' names alone, such as "app::Pool::take". The caller frees the result. */
char *name_path_join(const struct name_path *path, const char *separator);
