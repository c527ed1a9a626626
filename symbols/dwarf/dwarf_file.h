/* Hands the debug sections of one ELF file to libdw, in a state that it can read safely. Private to
 * symbols/dwarf/. Use one from one thread at a time. */
#pragma once
#include <elfutils/libdw.h>

#include "base/vec.h"
#include "symbols/dwarf/lazy_section.h"

struct elf_file;

struct dwarf_file {
	const struct elf_file *source;
	Elf *elf;
	Dwarf *dwarf;
	VEC(void *) blocks;
	VEC(struct lazy_section) lazy;
};

bool dwarf_file_is_in(const struct elf_file *source); /* accepts NULL */

/* source must outlive the result, which must be closed even on failure. */
bool dwarf_file_open(struct dwarf_file *file, const struct elf_file *source);
void dwarf_file_close(struct dwarf_file *file); /* accepts a zeroed one */

/* The large sections of a file that has just been opened hold only each unit's first entry. These
 * read more of them. Each ignores what belongs to another file. */
void dwarf_file_load_all(struct dwarf_file *file);
void dwarf_file_load_entries(struct dwarf_file *file, Dwarf_Die *die); /* of its whole unit */
void dwarf_file_load_lines(struct dwarf_file *file, Dwarf_Die *unit);
const char *dwarf_file_load_string(struct dwarf_file *file, const char *text); /* returns it */

/* The section that libdw has read text from; or NULL. */
Elf_Data *dwarf_file_section_of(const struct dwarf_file *file, const char *text);
