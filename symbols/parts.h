/* gcc may split a function's slow path off as "f.part.0". The rest of the function, its head, then
 * calls that, and so do the callers in which the head was inlined. Only the second kind of arrival
 * is a new call. Any thread may ask. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct image;

enum {
	PART_HEADS_MOST = 2
};

/* The ranges of the function's own code that lead to a part. Unused ones have a size of 0. */
struct part_heads {
	struct {
		int32_t offset; /* from the part's first byte */
		uint16_t size;
	} ranges[PART_HEADS_MOST];
};

/* False if they do not fit, so that the part's calls cannot be told apart. */
bool part_find_heads(struct image *img, uint64_t part, struct part_heads *out);
