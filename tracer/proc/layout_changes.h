/* Makes layouts from the kernel's records of new mappings, with no need of the process. */
#pragma once
#include "tracer/proc/layout.h"

struct mapping;

struct layout *layout_empty(void);

/* The layout after some code was mapped, which may be the same one, retained. The code is from
 * `image`, or from no file if that is NULL. Sets *has_dropped if it took an object's place. */
struct layout *layout_after_mapping(struct layout *old, const struct mapping *code,
                                    struct image *image, bool is_program, bool *has_dropped);
