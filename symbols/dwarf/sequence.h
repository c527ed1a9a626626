/* Recognises the strings and slices of C++, Rust, Go and Fortran, and says where each keeps its
 * elements and their number. Thread-safe. */
#pragma once
#include "symbols/dwarf/type.h"

enum sequence_kind {
	SEQUENCE_NONE,
	SEQUENCE_COUNTED,    /* a pointer and a length */
	SEQUENCE_TERMINATED, /* a pointer to text that ends at a zero byte */
	SEQUENCE_PACKED,     /* libc++'s string, which holds a short text in place of those two */
	SEQUENCE_PADDED,     /* an array of char: the text is in place, up to a zero byte */
	SEQUENCE_FIXED,      /* Fortran's character: the text is all of the value */
};

struct sequence {
	enum sequence_kind kind;
	uint64_t pointer_at, length_at; /* offsets in the value */
	uint64_t size;                  /* of the value, even if its type is only declared */
	const struct type *element;     /* NULL for text */
};

struct sequence sequence_of(const struct type *type);
