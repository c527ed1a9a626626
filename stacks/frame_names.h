/* Names for single addresses of code. For a whole stack, use stacks/table.h. Thread-safe; the
 * caller frees each result. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "symbols/source_frame.h"

struct image;
struct layout;

/* The demangled name of the function at an address of an image. A cold part has its function's
 * name. A stripped function is "OBJECT:0xSTART", which works as a FUNCTION argument. If no unwind
 * table says where that function starts, as in musl, it is "OBJECT+0xADDRESS". */
char *frame_name_in_image(struct image *img, uint64_t addr);

/* The same as the source has it: "f" for the compiler's copy "f.isra.0". */
char *frame_source_name_in_image(struct image *img, uint64_t addr);

/* The name at an address of a process. Outside its objects, the name is from the process's perf
 * map, or "[unknown]". */
char *frame_name(const struct layout *layout, pid_t pid, uint64_t addr);

/* The inlined calls and the lines at that address, from Go's table or else from DWARF. See
 * symbols/dwarf/debug_info.h for the cost. */
source_frames frame_source_in_image(struct image *img, uint64_t addr, bool *is_go);

/* The kernel's function at addr, or NULL if /proc/kallsyms hides it. */
char *frame_name_in_kernel(uint64_t addr);
uint64_t frame_function_in_kernel(uint64_t addr); /* its first address, or 0 */
