/* Shows a parameter or a result as the source would, from registers that were saved earlier. */
#pragma once
#include "symbols/dwarf/signature.h"
#include "symbols/image.h"

enum {
	VALUE_STRING_MAX = 64 /* bytes of a string that are shown */
};

struct value_source {
	uint64_t registers[DWARF_REGISTER_COUNT]; /* of a vector register, the low 8 bytes */
	uint64_t known;                           /* a bit for each register that was saved */
	image_reader *read; /* the target's memory, for strings and the stack; may be NULL */
	void *context;
};

/* 42, 1.5, true, RED, 0x7f00beef, NULL, "text", {x = 1, y = 2}, or ? if it cannot be had. The text
 * is printable ASCII but for the program's own identifiers. The caller frees it. */
char *value_format(const struct parameter *parameter, const struct value_source *source);
