/* The system call instructions of an image that may be futex calls, found from the file. The port
 * supplies the functions. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct image;

struct futex_site {
	uint64_t code;   /* the start of the function, or of the run of code, that it is in */
	uint64_t before; /* the instruction that falls through to it; 0 if none does */
	uint64_t after;  /* the instruction that follows it */
	bool only_wakes;
	bool is_fallback; /* it may be there only for kernels that lack the call before it */
	bool is_general;  /* it makes whatever call it is asked to, as syscall(2) does */
};

typedef VEC(struct futex_site) futex_site_vec;

enum futex_use {
	FUTEX_UNUSED,
	FUTEX_THROUGH_LIBRARY, /* it may hand the call's number to syscall(2) */
	FUTEX_BY_INSTRUCTION,
};

/* Guesses quickly, without decoding, by looking for the futex call's number in the code. */
enum futex_use futex_sites_guess_use(struct image *img);

void futex_sites_find(struct image *img, futex_site_vec *out);
