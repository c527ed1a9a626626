/* C++, Rust and Fortran names as they stand in the source. The caller frees every result. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

bool demangle_applies(const char *raw); /* a quick look */
bool demangle_is_rust(const char *raw);
bool demangle_is_fortran(const char *raw); /* a module's procedure or variable */

/* What the endings that compilers add to a function's symbol say of the code. */
struct symbol_suffix {
	size_t stem;            /* the length of the symbol without them */
	size_t original;        /* the same, but with those that only tell namesakes apart */
	bool is_copy;           /* made for some of the callers: .isra.0, .constprop.1, .part.0 */
	bool is_part;           /* the function's slow path, which the rest of it calls */
	bool is_behind_table;   /* .cfi: the plain symbol is only a slot in a table of jumps */
	bool is_assembly_abi;   /* Go's .abi0 */
	bool resumes, destroys; /* a C++ coroutine, whose plain symbol only creates it */
};

struct symbol_suffix demangle_suffix(const char *raw);

/* The symbol of the function that raw is a copy, a part or the body of; else raw itself. */
char *demangle_owner(const char *raw);

/* The name of a symbol: with a C++ function's parameters, without Rust's hash, and raw itself if it
 * is not mangled. */
char *demangle(const char *raw);

/* The name of the function that it belongs to: "f" for "f.isra.0". */
char *demangle_function(const char *raw);

/* The same with no parameters. */
char *demangle_short(const char *raw);

/* A symbol's name with everything: a template's return type, and Rust's hash. */
char *demangle_long(const char *raw);

/* Removes template arguments and ABI tags from a demangled name, in place. */
void demangle_drop_templates(char *name);
