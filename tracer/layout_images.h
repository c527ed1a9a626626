/* Opens the files behind mappings, each once however many processes map it. Thread-safe. */
#pragma once
#include <sys/types.h>

struct error;
struct image;
struct mapping;

/* The image whose first page is mapped by `first` in thread tid's process. The caller closes it. */
struct image *layout_image_open(pid_t tid, const struct mapping *first, struct error *err);
