/* What an image's DWARF says about its code and data. The first call on an image reads all its
 * debug sections, which takes 50 ms for libc and seconds for a big program: keep these calls off
 * any thread that the target waits for. Thread-safe; results are borrowed from the image. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "symbols/source_frame.h"

struct image;

bool debug_info_exists(struct image *img); /* is quick, since it reads no DWARF */

/* When the image's file was last written, or 0. It is quick too. */
uint64_t debug_built_unix_ns(const struct image *img);

/* The inlined calls and the lines at addr. This and debug_line_at read only the units that they
 * need, though a compressed section is unpacked whole. */
source_frames debug_frames_at(struct image *img, uint64_t addr);

struct source_line {
	const char *file;
	unsigned line;
};

/* The line of the function at addr that is running there: inside inlined code, the line that
 * called it. */
bool debug_line_at(struct image *img, uint64_t addr, struct source_line *out);

/* A data address as "symbol", "symbol.field", "table[3].lock" or, with no DWARF, "symbol+0x28".
 * It does not go into the fields that a system library keeps to itself. The caller frees the
 * result, which is NULL if no variable is there. */
char *debug_name_data(struct image *img, uint64_t addr);

enum {
	INLINED_CALLERS_KEPT = 3
};

/* A function whose body the compiler copied into others, where a probe on it sees no call. */
struct inlined_function {
	const char *raw;                           /* its name, mangled if it has such a name */
	const char *callers[INLINED_CALLERS_KEPT]; /* raw names; NULL after the last */
	size_t caller_count;                       /* of all callers, not only those listed */
	bool has_own_code;                         /* if not, it is only inlined */
};

/* These walk all the image's DWARF, once. */
const struct inlined_function *debug_inlined_functions(struct image *img, size_t *count);

/* The copies of the function that starts at addr; NULL if it has none. */
const struct inlined_function *debug_inlined_at(struct image *img, uint64_t addr);

/* "parse, main and 4 more". The caller frees it. */
char *debug_inlined_callers(const struct inlined_function *function);
