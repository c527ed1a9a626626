/* The types of D. They belong to the script that made them. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct translator;
struct type;

enum dtype_kind {
	DTYPE_VOID,
	DTYPE_INTEGER, /* enums too */
	DTYPE_FLOAT,
	DTYPE_POINTER,
	DTYPE_STRING,
	DTYPE_ARRAY,
	DTYPE_STRUCT,
	DTYPE_UNION,
	DTYPE_STACK,
	DTYPE_SYMBOL,
	DTYPE_FUNCTION,

	/* These have no value that could be stored or traced. */
	DTYPE_ASSOCIATIVE,
	DTYPE_AGGREGATION,
	DTYPE_AGGREGATING, /* a call of an aggregating function */
	DTYPE_TRANSLATED,
};

/* Of a struct or union; also a parameter, a key, or an enumerator. */
struct dtype_member {
	struct dtype_member *next;
	const char *name; /* "" if it has none */
	struct dtype *type;
	uint32_t offset;
	uint8_t bit_offset, bit_size; /* within the integer at offset */
	uint8_t first_size;           /* of a key that has been made wider; else 0 */
	int64_t value;                /* of an enumerator */
};

struct dtype {
	enum dtype_kind kind;
	const char *name;
	uint32_t size; /* 0 for a string outside a struct, which the strsize option sizes */
	uint32_t alignment;
	bool is_signed, is_enum;
	bool is_elastic; /* an int that holds 64 bits, and is printed as an int while it fits one */
	bool incomplete;
	bool is_implicit;     /* keys that were never declared */
	struct dtype *target; /* what it points to, holds, returns or is translated to */
	uint32_t count; /* of elements or members; for a stack or symbol, its script_field_kind */
	uint32_t depth; /* how many targets lie below it */
	struct dtype_member *members, *last_member;
	struct translator *translators; /* to this type, the latest first */
	struct dtype *pointer;          /* to this type, once made */
	const struct type *imported;    /* the target's type, whose members are read when needed */
};
