/* The types of a program, from DWARF. They belong to the image and never change. Thread-safe. The
 * first call on an image is slow: see symbols/dwarf/debug_info.h. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct image;
struct type_reader;

enum type_kind {
	TYPE_VOID,
	TYPE_INTEGER,
	TYPE_BOOL,
	TYPE_FLOAT,
	TYPE_ENUM,
	TYPE_POINTER, /* references too */
	TYPE_ARRAY,
	TYPE_STRUCT, /* classes too */
	TYPE_UNION,
	TYPE_FUNCTION,
	TYPE_OTHER /* complex numbers, vectors, unusual floats, pointers to members */
};

/* A typedef or a qualified type differs from the type beneath it only in its name. */
struct type {
	enum type_kind kind;
	const char *name; /* as C spells it: "const char *", "struct node", "size_t" */
	/* Names a struct or union in the same way beneath every typedef and qualifier, and in every
	 * source file. It is "struct node" or, if there is no tag, the name of its
	 * first typedef. */
	const char *identity;
	uint64_t size; /* 0 if unknown, as for a struct that is only declared: see type_complete */
	bool is_signed, is_volatile;
	bool is_reference;         /* a pointer that C++ or Rust spells with & */
	bool is_of_c, is_of_go;    /* the language of a struct, union or enum */
	bool is_char;              /* plain char, so that a pointer to it is probably a string */
	const struct type *target; /* of a pointer, or an array's element; else NULL */
	uint64_t count;            /* of an array's elements; 0 if open */
	const struct type_reader *reader; /* NULL for a type from DWARF */
};

struct type_member {
	const char *name;        /* "" for a base class, or an anonymous struct or union */
	const struct type *type; /* NULL for an enumerator */
	uint64_t offset;         /* in bytes */
	/* For a bit field: its place in the byte at offset, from the lowest bit, and width. */
	unsigned bit_offset, bit_size;
	int64_t value; /* of an enumerator */
};

/* What the next two calls do for a type from elsewhere (symbols/btf/types.h). */
struct type_reader {
	const struct type *(*complete)(const struct type *type);
	const struct type_member *(*members)(const struct type *type, size_t *count);
};

/* The definition of a struct that its own source file only declares; else type itself. */
const struct type *type_complete(const struct type *type);

/* The fields of a struct or union, or the enumerators of an enum, in order. Completes the type. */
const struct type_member *type_members(const struct type *type, size_t *count);

/* "struct node", "union u", "enum colour", or a bare name of any of these or a typedef; or NULL. */
const struct type *type_named(struct image *img, const char *name);

enum enumerator_search {
	ENUMERATOR_NONE,
	ENUMERATOR_FOUND,
	ENUMERATOR_AMBIGUOUS /* several enums give that name different values */
};

/* Looks for an enum constant by its bare name, in any scope. */
enum enumerator_search type_enumerator(struct image *img, const char *name, int64_t *value);

/* Counts the variables with a fixed address that have this name in any scope, and gives the address
 * of one. A variable that other source files can see hides those that they cannot. */
size_t type_variables_named(struct image *img, const char *name, uint64_t *addr);

/* The type of the variable that starts at addr, or NULL. */
const struct type *type_of_variable(struct image *img, uint64_t addr);
