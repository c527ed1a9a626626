/* Opens the files behind mappings, each once however many processes map it. Thread-safe. */
#pragma once
#include <sys/types.h>

struct error;
struct image;
struct mapping;

/* The image whose first page is mapped by `first` in thread tid's process, or NULL. `memory` is
 * that thread's mem file, or -1. The caller releases the image with image_end_use. */
struct image *layout_image_open(pid_t tid, int memory, const struct mapping *first,
                                struct error *err);

/* Retires the images that no process has loaded, except for a few that may be loaded again. */
void layout_images_trim(void);
