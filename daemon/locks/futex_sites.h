/* The system call instructions of an image that may be futex calls, found from the file. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct image;

struct futex_site {
	uint64_t code;   /* the start of the function, or of the run of code, that it is in */
	uint64_t before; /* the instruction that runs on into it; 0 if none does */
	uint64_t after;  /* the instruction that follows it */
	bool only_wakes;
	bool is_general; /* it makes whatever call it is asked to, as syscall(2) does */
};

typedef VEC(struct futex_site) futex_site_vec;

/* Whether the futex call's number is anywhere in the code: a quick look, with no decoding. */
bool futex_sites_may_be_in(struct image *img);

void futex_sites_find(struct image *img, futex_site_vec *out);
