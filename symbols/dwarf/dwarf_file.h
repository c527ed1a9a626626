/* Hands the debug sections of one ELF file to libdw, in a state that it can read safely. Private to
 * symbols/dwarf/. Use one from one thread at a time. */
#pragma once
#include <elfutils/libdw.h>

#include "base/vec.h"

struct elf_file;

struct dwarf_file {
	const struct elf_file *source;
	Elf *elf;
	Dwarf *dwarf;
	VEC(void *) blocks;
};

bool dwarf_file_is_in(const struct elf_file *source); /* accepts NULL */

/* source must outlive the result, which must be closed even on failure. */
bool dwarf_file_open(struct dwarf_file *file, const struct elf_file *source);
void dwarf_file_close(struct dwarf_file *file); /* accepts a zeroed one */

/* The section that libdw has read text from; or NULL. */
Elf_Data *dwarf_file_section_of(const struct dwarf_file *file, const char *text);
