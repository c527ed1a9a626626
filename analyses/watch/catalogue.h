/* The functions that a viewer's picker searches. The daemon's event loop makes these calls. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "base/map.h"

struct engine;
struct image;
struct ranking;
struct report;
struct watch_offer;
struct watch_sources;

/* Empty when zeroed. */
struct catalogue {
	struct map indexes; /* the functions of an image, by its serial */
};

struct catalogue_search {
	const char *text; /* part of a name, or a glob; either may follow "OBJECT:" */
	size_t limit;
	struct engine *engine;
	struct watch_sources *sources;
	const struct ranking *ranking;
	const struct report *traced; /* the rows of the trace */
};

/* Fills in the offer's functions, matched, total, is_glob and advice. */
void catalogue_search(struct catalogue *catalogue, const struct catalogue_search *search,
                      struct watch_offer *offer);
void catalogue_free(struct catalogue *catalogue);

/* A FUNCTION argument for the code at an address. The caller frees it. */
char *catalogue_pattern(const struct image *image, uint64_t addr);
