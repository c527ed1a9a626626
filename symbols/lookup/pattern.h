/* The FUNCTION argument: [OBJECT:]GLOB on raw or demangled names, or OBJECT:0xADDRESS. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct error;
struct image;
struct pattern;

/* A function that a pattern names. Aliases of one address give one match. */
struct match {
	uint64_t addr;   /* of its first byte; of the resolver for an ifunc */
	char *name;      /* to show: demangled, and the alias that the pattern asked for */
	const char *raw; /* borrowed from the image; NULL if it has no symbol */
	bool is_ifunc;
	bool is_exact; /* the pattern spells out its name or address, with no wildcard at work */
};

typedef VEC(struct match) match_vec;

struct pattern *pattern_parse(const char *text, struct error *err); /* NULL on failure */
void pattern_free(struct pattern *pattern);
const char *pattern_text(const struct pattern *pattern);
bool pattern_is_glob(const struct pattern *pattern); /* may it name more than one function? */

/* Whether each word is a well-formed pattern. */
bool patterns_check(const word_vec *words, struct error *err);

/* Whether the pattern applies to the object at path. Costs nothing, so ask before opening it. */
bool pattern_wants_object(const struct pattern *pattern, const char *path);

/* Appends the functions of img that match, by address. Never .cold parts or PLT stubs. */
void pattern_match(const struct pattern *pattern, struct image *img, match_vec *out);
void matches_free(match_vec *matches);

/* Fills err with why nothing in these images matched, and the remedy: near names, a function
 * that exists only inlined, an object that is not there, a stripped file. */
void pattern_explain_miss(const struct pattern *pattern, struct image *const *images, size_t count,
                          struct error *err);

/* Whether the pattern's function part matches this raw symbol name. */
bool pattern_matches_name(const struct pattern *pattern, const char *raw);

/* The function part alone: what follows the object. */
const char *pattern_function(const struct pattern *pattern);
