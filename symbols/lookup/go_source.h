/* For a Go program with no DWARF: the answers of symbols/dwarf/function_source.h and inlined.h,
 * from the runtime's own table. Thread-safe; the strings are borrowed from the image. */
#pragma once
#include "symbols/dwarf/function_source.h"
#include "symbols/dwarf/inlined.h"

bool go_source_is_needed(struct image *img); /* it is Go, and has no DWARF */

bool go_source_read(struct image *img, uint64_t addr, struct function_source *out);
void go_source_find_lines(struct image *img, const struct line_range *lines,
                          struct line_search *out);

typedef VEC(struct inlined_copies) inlined_copies_vec;

/* Every inlined function. It goes through the whole table each time. */
inlined_copies_vec go_source_inlined(struct image *img);
const struct inlined_copies *go_source_inlined_named(const inlined_copies_vec *all,
                                                     const char *name);
void go_source_inlined_free(inlined_copies_vec *all);
