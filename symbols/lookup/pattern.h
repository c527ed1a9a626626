/* The FUNCTION argument: [OBJECT:]GLOB on raw or demangled names, or OBJECT:0xADDRESS. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

struct error;
struct image;
struct pattern;

/* A function that a pattern names, or a copy of it. Aliases of one address give one match. */
struct match {
	uint64_t addr;   /* of its first byte; of the resolver for an ifunc */
	char *name;      /* to show: demangled, and the alias that the pattern asked for */
	const char *raw; /* borrowed from the image; NULL if it has no symbol */
	bool is_ifunc;
	bool is_exact;   /* the pattern spells out its name or address, with no wildcard at work */
	bool is_partial; /* the pattern left out its class, namespace, module or package */
	char *note;      /* what else its figures count, or NULL */

	/* The compiler may make several copies of a function. Their calls add up to its own. */
	uint64_t copy_of; /* the address of the earlier match that stands for them all; or 0 */
	bool is_part;     /* see symbols/parts.h */
	bool has_parts;   /* one of the function's matches is a part */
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

/* Appends the functions of img that match, by address, and then their copies. Never .cold parts or
 * PLT stubs. A coroutine's match is the code that resumes it. The matches are partial only if img
 * has no function of that whole name. */
void pattern_match(const struct pattern *pattern, struct image *img, match_vec *out);

/* Whether img has a function of the very name, which wins over partial matches in other objects. It
 * does not count if it is a library's private function, or is kept only for old programs. */
bool pattern_has_whole_match(const struct pattern *pattern, struct image *img);

void matches_drop_partial(match_vec *matches);
void matches_free(match_vec *matches);

/* Fills err with why nothing in these images matched, and the remedy: near names, a function
 * that exists only inlined, an object that is not there, a stripped file. */
void pattern_explain_miss(const struct pattern *pattern, struct image *const *images, size_t count,
                          struct error *err);

enum name_fit {
	FIT_NONE,
	FIT_PARTIAL,
	FIT_WHOLE
};

/* How well the pattern's function part matches a raw symbol, or a name as the source spells it. */
enum name_fit pattern_fit(const struct pattern *pattern, const char *raw);

/* The same for the body of a Rust async fn, which is a closure that goes by the function's name. */
enum name_fit pattern_fit_async(const struct pattern *pattern, const char *raw);

char *async_fn_name(const char *raw); /* of the function around a Rust closure; else NULL */

bool pattern_matches_name(const struct pattern *pattern, const char *raw); /* fits at all */

/* The function part alone: what follows the object. */
const char *pattern_function(const struct pattern *pattern);
