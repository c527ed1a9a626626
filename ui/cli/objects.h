/* The readable objects of some processes, or one file: for commands that only look. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "base/vec.h"

struct buffer;
struct error;
struct image;
struct layout;

typedef VEC(struct image *) image_vec;

/* The caller releases the layout. On failure returns NULL, and err gives the reason, which would
 * stop a trace too. */
struct layout *objects_read_layout(pid_t pid, struct error *err);

/* Appends each object that is not there yet. Neither stops the process nor attaches to it. Unless
 * `problems` is NULL, it gets a line for each object that cannot be read. */
bool objects_add_process(image_vec *images, pid_t pid, struct buffer *problems, struct error *err);

/* A name that is no file here is looked for on the PATH. */
bool objects_add_file(image_vec *images, const char *path, struct error *err);
void objects_free(image_vec *images);
