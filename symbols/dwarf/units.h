/* The units of an image's DWARF: one for each source file that was compiled. Private to symbols/,
 * and used under debug_lock. To go through them all: vec_foreach (unit, &info->units). */
#pragma once
#include <elfutils/libdw.h>

struct debug_info;

struct debug_unit {
	/* The unit's entry in the program, which may be only a skeleton. It is the one to give to
	 * dwarf_ranges, dwarf_getsrclines and dwarf_getsrcfiles. Ask debug_unit_die for all else,
	 * even the name, or libdw would look for the split file itself, in the wrong places. */
	Dwarf_Die head;
	Dwarf_Die die; /* for debug_unit_die */
};

struct unit_range {
	uint64_t start, end;
	struct debug_unit *unit;
};

struct debug_unit *debug_unit_at(struct debug_info *info, uint64_t addr); /* or NULL */

/* The entry whose children are the unit's functions, types and variables. If they are in a .dwo or
 * .dwp file, the first call reads them; if that is missing or damaged, this is the head. */
Dwarf_Die *debug_unit_die(struct debug_info *info, struct debug_unit *unit);

/* For debug_info.c. Opening leaves info->file.dwarf NULL if there is no DWARF to read. */
void debug_units_open(struct debug_info *info);
void debug_units_close(struct debug_info *info);
