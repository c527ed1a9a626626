/* Reads the sections of a split unit, from its own .dwo file or from a .dwp package. Private to
 * symbols/dwarf/. Use a package from one thread at a time. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

struct elf_file;
struct package;

/* A table of files is left out, so that libdw uses the skeleton's. */
enum dwo_section {
	DWO_INFO,
	DWO_TYPES,
	DWO_ABBREV,
	DWO_LOC,
	DWO_LOCLISTS,
	DWO_RNGLISTS,
	DWO_STR_OFFSETS,
	DWO_STR,
	DWO_SECTION_COUNT
};

extern const char *const dwo_section_names[DWO_SECTION_COUNT]; /* without the first dot */

/* The sections, unpacked. What is missing or damaged is empty. */
struct dwo {
	struct buffer sections[DWO_SECTION_COUNT];
};

void dwo_read(const struct elf_file *file, struct dwo *out);
void dwo_free(struct dwo *dwo);

/* Takes over file, unless it is no package: then it returns NULL. */
struct package *package_open(struct elf_file *file);
void package_close(struct package *package);

/* Gives the unit with that id as its .dwo file had it. False, with nothing to free, if it is not
 * there. */
bool package_extract(struct package *package, uint64_t id, struct dwo *out);
