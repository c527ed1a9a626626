/* The places where a file's own code, and not a C library for it, may install a seccomp filter, or
 * map code that could. A port supplies this. */
#pragma once
#include "engine/state/images.h"

/* Appends each system call instruction whose number may be that of prctl, seccomp, mmap or
 * mprotect. It reads all the code once, and the symbols only if there is such an instruction. */
void filter_sites_find(struct image *img, filter_site_vec *out);
