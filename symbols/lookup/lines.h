/* The FUNCTION arguments that name lines: [OBJECT:]FILE:LINE, or [OBJECT:]FILE:FIRST-LAST. They
 * parse as patterns too, and a function that matches one keeps its meaning. */
#pragma once
#include "symbols/dwarf/function_source.h"
#include "symbols/lookup/pattern.h"

/* False if the pattern names no lines. Otherwise the caller frees out->file. */
bool pattern_lines(const struct pattern *pattern, struct line_range *out);

/* Like pattern_wants_object, for the lines that it names. */
bool pattern_wants_lines_in(const struct pattern *pattern, const char *path);

/* Whether the image says which line its code comes from, in DWARF or in Go's table. */
bool lines_are_known(struct image *img);

/* As debug_find_lines, from either of those. */
void lines_find(struct image *img, const struct line_range *lines, struct line_search *out);

/* If the pattern names lines, says why these images lack them, and returns true. */
bool pattern_explain_lines(const struct pattern *pattern, struct image *const *images, size_t count,
                           struct error *err);
