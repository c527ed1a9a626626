/* What is known of an image from Go's own table of functions. See also image_go_origin. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct image;

/* Whether the image holds Go code, by any of the marks that Go's linker leaves. */
bool go_table_detect(struct image *img);

/* Whether it holds Go code whose table is missing, has an unknown layout, or disagrees with the
 * code. */
bool go_table_is_unreadable(struct image *img);

/* Whether any package calls C, apart from those of Go's own library. */
bool go_table_has_own_c_calls(struct image *img);

/* A port supplies this: whether the padding of Go's linker fills exactly `end` up to `next`. */
bool machine_go_pads_after(struct image *img, uint64_t end, uint64_t next);
