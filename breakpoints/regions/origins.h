/* Which function of the source each statement's marker belongs to. A marker has no instruction of
 * its own, so the ranges of the inlined copies do not tell. An origin is named by the index of the
 * first scope that has its declaration. */
#pragma once
#include "symbols/dwarf/function_source.h"

struct graph;

struct origins {
	size_t *of_scope, *of_row;
	unsigned *last_line; /* by origin: the last that has code */
};

void origins_find(const struct graph *graph, struct origins *out);
void origins_free(struct origins *origins);

/* Two units may spell the path of one file differently, so only its name is compared. */
bool position_equals(const struct source_position *a, const struct source_position *b);
