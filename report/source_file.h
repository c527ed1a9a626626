/* Reads the parts of a source file that a report shows. The path comes from a target or a saved
 * report, so it may name anything, and the file may hold any bytes. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct schema;

struct report_source_line {
	uint64_t line;
	char *text; /* with spaces for its tabs, and cut if it is very long */
};

struct report_source {
	char *file;
	uint64_t built_unix_ns; /* when the program or library was made from it */

	/* What reading it has found. */
	VEC(struct report_source_line) lines;
	char *problem; /* completes "The file ...". It may have lines all the same. */
};

extern const struct schema report_source_schema;

int source_file_find(const char *path); /* an O_PATH descriptor, or -1 */

/* Reads the lines around the wanted ones, which are sorted. Takes over `found`, which is such a
 * descriptor or -1. If the file has no time of building, it is compared with `traced_unix_ns`. */
void source_file_read(struct report_source *source, int found, const address_vec *wanted,
                      uint64_t traced_unix_ns);
