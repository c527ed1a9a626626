/* The inside of a pattern, shared by matching and by explaining a miss. Private to symbols/. */
#pragma once
#include "symbols/lookup/name_path.h"
#include "symbols/lookup/pattern.h"

struct symbol;

struct pattern {
	char *text;
	char *object;      /* or NULL for all */
	char *object_path; /* where an object that was given as a path really is; or NULL */
	const char *function;
	char *required_text; /* letters that the raw form of any matching name must hold */
	bool is_glob, is_address;
	uint64_t addr;

	/* The function part, read as a name in the source. Glob characters may be part of one. */
	bool has_path;
	struct name_path path;
	char *required_name, *required_lower; /* like required_text, and that for Fortran */
};

/* How a symbol fits a pattern. Of an image's symbols, only those that fit best match. */
enum symbol_fit {
	SYMBOL_NONE,
	SYMBOL_BY_GLOB,
	SYMBOL_PARTIAL,
	SYMBOL_FORTRAN, /* an external procedure, whose symbol ends in an underscore */
	SYMBOL_WHOLE
};

struct candidate {
	const struct symbol *symbol;
	enum symbol_fit fit;
	bool is_by_suffix; /* the pattern asks for this very copy, and not for its function */
	bool is_async;     /* the body of a Rust async fn */
};

typedef VEC(struct candidate) candidate_vec;

/* variants.c: makes matches of the candidates, which are in the order of the image's symbols. */
void variants_add_matches(struct image *img, const candidate_vec *candidates, match_vec *out);
void variants_add_one(struct image *img, const struct candidate *candidate, match_vec *out);

/* async_fn.c */
bool async_fn_is_body(struct image *img, const struct candidate *closure);

/* Whether a function has the look of one that only creates a future, with no DWARF to tell. */
bool async_fn_may_be_creation(struct image *img, const struct symbol *function);

/* has_body says that the function has a closure for which async_fn_is_body holds. */
bool async_fn_is_creation(struct image *img, const struct candidate *function, bool has_body);
