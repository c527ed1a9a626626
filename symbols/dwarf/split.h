/* Joins a skeleton unit to its entries, which -gsplit-dwarf left in a .dwo file or a .dwp package.
 * Private to symbols/dwarf/, and used under debug_lock. */
#pragma once
#include <elfutils/libdw.h>

struct dwarf_file;
struct image;
struct split_files;

/* Both arguments must outlive the result. */
struct split_files *split_files_open(struct image *img, const struct dwarf_file *skeletons);
void split_files_close(struct split_files *files); /* accepts NULL */

/* Sets *out to the split unit's entry, or leaves it alone if no file has that very unit. Call it
 * once for a skeleton. */
void split_files_link(struct split_files *files, Dwarf_Die *skeleton, Dwarf_Die *out);
