/* Shows a parameter or a result as the source would, from registers and memory that were saved
 * earlier. */
#pragma once
#include "base/vec.h"
#include "symbols/dwarf/signature.h"
#include "symbols/image.h"

enum {
	VALUE_STRING_MAX = 64, /* bytes of a string that are shown */
	VALUE_SIZE_MAX = 128,  /* bytes of a struct, or of a slice's elements, that are looked at */
	VALUE_FIELDS_SHOWN = 8,  /* members of a struct, or elements of a slice */
	VALUE_NESTING_SHOWN = 2, /* structs inside each other */
	VALUE_READS_MAX = 16,
	VALUE_ITSELF = -1,
};

struct value_source {
	uint64_t registers[DWARF_REGISTER_COUNT]; /* of a vector register, the low 8 bytes */
	uint64_t known;                           /* a bit for each register that was saved */

	/* Copies up to `size` bytes of the target's memory, and returns how many. May be NULL. */
	size_t (*read)(const void *context, uint64_t addr, void *out, size_t size);
	const void *context;
	bool shows_pointees; /* a pointer to a struct is shown with the struct */
};

/* 42, 1.5, true, RED, 0x7f00beef, NULL, "text", {x = 1, y = 2}, 0x7f00beef -> {x = 1}, [1, 2], or ?
 * if it cannot be had. The text is printable ASCII but for the program's own identifiers. The
 * caller frees it. */
char *value_format(const struct parameter *parameter, const struct value_source *source);

/* Memory that value_format will want: `size` bytes at the address that is stored at offset `at` of
 * an earlier read, or of what is at the parameter's location. */
struct value_read {
	int from; /* an index, or VALUE_ITSELF */
	uint32_t at, size;
};

typedef VEC(struct value_read) value_read_vec;

value_read_vec value_reads(const struct parameter *parameter); /* the caller frees it */

/* What value_format and value_reads agree on. None of them reads other units of DWARF. */
uint64_t value_size_shown(const struct type *type);
uint64_t value_elements_shown(const struct type *element);
const struct type *value_pointee(const struct type *type); /* NULL unless it is shown too */
