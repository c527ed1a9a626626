/* Opens the files behind mappings, each once however many processes map it. Thread-safe. */
#pragma once
#include <sys/types.h>

struct error;
struct image;
struct mapping;

/* The image whose first page is mapped by `first` in thread tid's process. The caller ends
 * its use. */
struct image *layout_image_open(pid_t tid, const struct mapping *first, struct error *err);

/* Retires the images that are in no use, but for a few that may well be loaded again. */
void layout_images_trim(void);
