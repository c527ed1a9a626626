/* Names for the addresses in a stack. Thread-safe; the caller frees each result. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

struct image;
struct layout;

/* The function at an address of an image: demangled, with a cold part under its owner's name, and
 * as "OBJECT:0xSTART", which works as a FUNCTION argument, in stripped code. Where no unwind table
 * says where that starts, as in musl, it is "OBJECT+0xADDRESS". */
char *frame_name_in_image(struct image *img, uint64_t addr);

/* The same for an address of a process. Outside its objects, the name is from the process's perf
 * map, or "[unknown]". */
char *frame_name(const struct layout *layout, pid_t pid, uint64_t addr);

/* "file.c:12", or NULL. It reads DWARF: see symbols/dwarf/debug_info.h for the cost. */
char *frame_location_in_image(struct image *img, uint64_t addr);
char *frame_location(const struct layout *layout, uint64_t addr);

/* The name that a JIT compiler gave this code in /tmp/perf-PID.map, or NULL. Once the process has
 * gone, one in a container is known only if it was asked about before. */
char *frame_name_in_perf_map(pid_t pid, uint64_t addr);

/* The kernel's function at addr, or NULL if /proc/kallsyms hides it. */
char *frame_name_in_kernel(uint64_t addr);
