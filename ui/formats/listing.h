/* What `sonde list` has found, in each of its formats. */
#pragma once
#include "base/vec.h"
#include "breakpoints/plan/survey.h"
#include "breakpoints/regions/matching.h"

struct buffer;

struct listing_entry {
	struct match match;
	struct region *region; /* or NULL */
	char *caveat;          /* the region's, or NULL */
	const char *object;
	struct verdict verdict;
	bool is_in_kernel; /* then it has no verdict */
};

typedef VEC(struct listing_entry) listing_entry_vec;

void listing_render_json(const listing_entry_vec *entries, struct buffer *out);
void listing_render_csv(const listing_entry_vec *entries, struct buffer *out);
void listing_render_table(const listing_entry_vec *entries, unsigned width, struct buffer *out);
