/* A function's parameters and result, and where each is, from DWARF. Thread-safe. The first call on
 * an image is slow: see symbols/dwarf/debug_info.h. */
#pragma once
#include "symbols/dwarf/type.h"
#include "symbols/registers.h"

enum location_kind {
	LOCATION_NONE, /* optimised away, or somewhere that we cannot tell */
	LOCATION_REGISTERS,
	LOCATION_PARTS, /* each member has a register of its own, as in Go */
	LOCATION_STACK,
	LOCATION_CONSTANT /* the compiler made this copy of the function for one value */
};

enum {
	LOCATION_PARTS_MAX = 24
};

struct location_part {
	uint8_t number;       /* an enum dwarf_register */
	uint8_t offset, size; /* in the value */
};

/* Where a parameter is before the function's first instruction, or its result after the last. */
struct location {
	enum location_kind kind;
	uint8_t registers[2]; /* an enum dwarf_register for each 8 bytes, or DWARF_NO_REGISTER */
	int64_t value;        /* the constant, or the offset from the stack pointer */
	bool is_indirect;     /* what is there is the value's address */
	bool is_widened;      /* a float that is passed as a double, for want of a prototype */
	uint8_t part_count;
	struct location_part parts[LOCATION_PARTS_MAX]; /* registers[0] repeats the first */
};

struct parameter {
	const char *name; /* "" if it has none */
	const struct type *type;
	struct location location;
	const struct parameter
	        *length; /* the one that says how long a Fortran string is; or NULL */
	bool is_hidden;  /* the compiler has added it, and it means nothing alone */
};

struct signature {
	struct parameter result; /* of TYPE_VOID if there is none */
	struct parameter *parameters;
	size_t count;
};

/* The signature of the function that starts at addr, which the image owns; NULL if DWARF
 * lacks it. */
const struct signature *signature_at(struct image *img, uint64_t addr);
