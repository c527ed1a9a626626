/* A region is code that the source has as one thing, and the file has as no function: some lines,
 * or the inlined copies of a function. It is counted and timed by probes on the edges between
 * instructions. Addresses are link-time values. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "base/vec.h"
#include "breakpoints/plan/want.h"

struct image;
struct inlined_copies;
struct line_range;
struct regions;

typedef VEC(struct edge_probe) edge_probe_vec;

/* It borrows nothing from the image. */
struct region {
	edge_probe_vec probes; /* may be empty */
	uint64_t addr;         /* of one of its instructions */
	char *location;        /* "file.c:12", or NULL */
	bool is_inlined;       /* it is a function's copies, and not lines */
	bool may_lack_work;    /* the optimiser may have removed some of its runs without a trace */
	bool has_many_files;   /* it is the lines of several files that have the same name */

	/* Of the copies; for lines, of the functions that have them. */
	size_t copies, untimed, inexact;

	/* Static, and about the first copy that is only counted, or whose count may be wrong. */
	const char *why_untimed, *why_inexact;
};

/* Finds regions in one image, which it retains. It reads debug information, so keep it off any
 * thread that the target waits for, and use it from one thread at a time. */
struct regions *regions_open(struct image *img);
void regions_close(struct regions *regions); /* accepts NULL */

/* Both return NULL if there is no such code. One line is only counted. */
struct region *region_of_lines(struct regions *regions, const struct line_range *lines);
struct region *region_of_copies(struct regions *regions, const struct inlined_copies *function);
void region_free(struct region *region); /* accepts NULL */

/* What its figures leave out, in a sentence that the caller frees; NULL if nothing. */
char *region_caveat(const struct region *region);
