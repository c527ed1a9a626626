/* All that a FUNCTION argument names in one image: functions, their inlined copies, and lines. It
 * may read debug information, so keep it off any thread that the target waits for. */
#pragma once
#include "breakpoints/regions/region.h"
#include "symbols/lookup/pattern.h"

struct region_match {
	struct match match;    /* with no function, its address is the region's */
	bool has_function;     /* the code at that address is the function's own */
	struct region *region; /* or NULL */
};

typedef VEC(struct region_match) region_match_vec;

enum copies_wanted {
	COPIES_NONE,
	COPIES_IF_ONLY, /* of a function that is named with no glob, and has no code of its own */
	COPIES_ALL,
};

/* What to look for in an object, with or without --inlined. The program is likely to have the
 * function, and so is a library once no other object has turned out to. */
enum copies_wanted region_pattern_copies(const struct pattern *pattern, bool wants_all,
                                         bool is_likely);

/* Whether the pattern applies to the object at path. Costs nothing, so ask before opening it. */
bool region_pattern_wants(const struct pattern *pattern, const char *path);

/* Appends the matches. `path` is what the target calls the image. */
void region_pattern_match(const struct pattern *pattern, struct image *img, const char *path,
                          enum copies_wanted copies, region_match_vec *out);

/* A caller may take over a match's name or its region, if it leaves NULL there. */
void region_matches_free(region_match_vec *matches);

/* Tells the matches of one image apart. For a function, it is the address. */
uint64_t region_match_key(const struct region_match *match);
