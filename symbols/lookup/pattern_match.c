/* Finds the symbols of an image that a pattern names. */
#include "symbols/lookup/pattern_private.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>

#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "symbols/demangle.h"
#include "symbols/dwarf/debug_private.h"

/* ---- One name ---- */

static bool may_fit_name(const struct pattern *pattern, const char *raw)
{
	return pattern->has_path &&
	       (strstr(raw, pattern->required_name) ||
	        (pattern->required_lower && strstr(raw, pattern->required_lower)));
}

static bool may_fit(const struct pattern *pattern, const char *raw)
{
	return may_fit_name(pattern, raw) ||
	       ((pattern->is_glob || !pattern->has_path) && strstr(raw, pattern->required_text));
}

/* Names hold glob characters themselves: operator[], f(char*), main.(*T).Run. */
static enum symbol_fit fit_text(const struct pattern *pattern, const char *text)
{
	if (!strcmp(pattern->function, text))
		return SYMBOL_WHOLE;
	return pattern->is_glob && !fnmatch(pattern->function, text, 0) ? SYMBOL_BY_GLOB
	                                                                : SYMBOL_NONE;
}

/* Frees text. */
static enum symbol_fit fit_and_free(const struct pattern *pattern, char *text)
{
	enum symbol_fit fit = fit_text(pattern, text);

	free(text);
	return fit;
}

/* Thunks and the like are named "... to f()", and are not f. */
static bool is_special(const char *raw)
{
	return starts_with(raw, "_ZT") || starts_with(raw, "_ZG");
}

/* name is the demangled form of raw. */
static enum symbol_fit fit_name(const struct pattern *pattern, const char *raw, const char *name)
{
	enum symbol_fit fit = fit_text(pattern, name);
	bool wants_path = may_fit_name(pattern, raw);
	struct name_path path;

	if (fit == SYMBOL_WHOLE || (fit && !wants_path) || is_special(raw) ||
	    !name_path_parse(name, &path))
		return fit;
	enum name_fit by_path =
	        wants_path ? name_path_fit(&pattern->path, &path, demangle_is_fortran(raw))
	                   : FIT_NONE;

	if (by_path)
		return by_path == FIT_WHOLE ? SYMBOL_WHOLE : SYMBOL_PARTIAL;
	if (fit || !pattern->is_glob)
		return fit;
	return fit_and_free(pattern, name_path_join(&path, demangle_applies(raw) ? "::" : "."));
}

static enum symbol_fit fit_without_parameters(const struct pattern *pattern, const char *raw)
{
	char *name = demangle_short(raw);
	enum symbol_fit fit = fit_text(pattern, name);

	if (fit) {
		free(name);
		return fit;
	}
	demangle_drop_templates(name);
	return fit_and_free(pattern, name);
}

/* `owner` is a symbol with no suffix. */
static enum symbol_fit fit_function(const struct pattern *pattern, const char *owner)
{
	enum symbol_fit fit = fit_text(pattern, owner);

	if (fit == SYMBOL_WHOLE || (fit && !pattern->has_path))
		return fit;
	char *name = demangle(owner);

	fit = fit_name(pattern, owner, name) ?: fit;
	free(name);
	if (fit || !demangle_applies(owner))
		return fit;
	/* A template's long form starts with its return type, which "Cache::*" must not match. */
	if (!pattern->is_glob)
		fit = strchr(pattern->function, ' ') || demangle_is_rust(owner)
		              ? fit_and_free(pattern, demangle_long(owner))
		              : SYMBOL_NONE;
	if (!fit && (pattern->is_glob || !pattern->has_path))
		fit = fit_without_parameters(pattern, owner);
	return fit;
}

static enum symbol_fit fit_symbol(const struct pattern *pattern, const char *raw,
                                  bool *is_by_suffix)
{
	*is_by_suffix = false;
	if (!may_fit(pattern, raw))
		return SYMBOL_NONE;
	struct symbol_suffix suffix = demangle_suffix(raw);

	if (!raw[suffix.stem])
		return fit_function(pattern, raw);
	char *owner = demangle_owner(raw);
	enum symbol_fit fit = fit_function(pattern, owner);

	free(owner);
	if (fit && (!suffix.destroys || fit == SYMBOL_BY_GLOB))
		return fit;
	*is_by_suffix = true;
	return fit_text(pattern, raw) ?: fit_and_free(pattern, demangle(raw));
}

static enum symbol_fit fit_async(const struct pattern *pattern, const char *raw)
{
	char *name = may_fit(pattern, raw) ? async_fn_name(raw) : NULL;
	enum symbol_fit fit = name ? fit_name(pattern, raw, name) : SYMBOL_NONE;

	free(name);
	return fit;
}

static enum name_fit simplify(enum symbol_fit fit)
{
	return !fit ? FIT_NONE : fit == SYMBOL_PARTIAL ? FIT_PARTIAL : FIT_WHOLE;
}

enum name_fit pattern_fit(const struct pattern *pattern, const char *raw)
{
	bool is_by_suffix;

	return simplify(fit_symbol(pattern, raw, &is_by_suffix));
}

enum name_fit pattern_fit_async(const struct pattern *pattern, const char *raw)
{
	return simplify(fit_async(pattern, raw));
}

bool pattern_matches_name(const struct pattern *pattern, const char *raw)
{
	return pattern_fit(pattern, raw) != FIT_NONE;
}

/* ---- The symbols of an image ---- */

/* Outside a module, a Fortran procedure's symbol is its name in lower case and an underscore. One
 * inside another procedure has a number in place of that. */
static bool is_fortran_spelling(const struct pattern *pattern, const char *raw)
{
	size_t length = strlen(pattern->function);

	if (pattern->is_glob || !islower((unsigned char)*raw) ||
	    strncasecmp(raw, pattern->function, length) != 0)
		return false;
	bool has_underscore = raw[length] == '_';

	return (has_underscore || raw[length] == '.') &&
	       demangle_suffix(raw).stem == length + has_underscore;
}

static bool may_be_fortran(struct image *img, uint64_t addr)
{
	struct debug_info *info = debug_lock(img);
	Dwarf_Die function;

	if (!info)
		return true;
	int language = debug_function_at(info, addr, &function) ? die_language(&function) : -1;

	debug_unlock(info);
	return language < 0 || language == DW_LANG_Fortran77 || language == DW_LANG_Fortran90 ||
	       language == DW_LANG_Fortran95 || language == DW_LANG_Fortran03 ||
	       language == DW_LANG_Fortran08;
}

static bool may_match(const struct pattern *pattern, const char *raw)
{
	return may_fit(pattern, raw) && (pattern_fit(pattern, raw) || fit_async(pattern, raw) ||
	                                 is_fortran_spelling(pattern, raw));
}

/* The names are at hand long before they are sorted into symbols and ranges. */
static bool any_name_may_match(const struct pattern *pattern, struct image *img)
{
	size_t count;
	const struct name *names = image_names(img, &count);

	for (size_t i = 0; i < count; i++)
		if (names[i].kind != NAME_VARIABLE && may_match(pattern, names[i].text))
			return true;
	return false;
}

static bool is_function(struct image *img, const struct symbol *symbol)
{
	const struct code_range *range = image_range_at(img, symbol->addr);

	return range && !range->owner && !range->is_plt &&
	       (image_is_go(img) || !name_cold_stem(symbol->name));
}

static struct candidate examine(const struct pattern *pattern, struct image *img,
                                const struct symbol *symbol)
{
	struct candidate candidate = {.symbol = symbol};
	struct candidate body = {symbol, fit_async(pattern, symbol->name), .is_async = true};

	if (body.fit && async_fn_is_body(img, &body))
		return body;
	candidate.fit = fit_symbol(pattern, symbol->name, &candidate.is_by_suffix);
	if (!candidate.fit && is_fortran_spelling(pattern, symbol->name) &&
	    may_be_fortran(img, symbol->addr))
		candidate = (struct candidate){symbol, .fit = SYMBOL_FORTRAN};
	if (candidate.fit && !is_function(img, symbol))
		candidate.fit = SYMBOL_NONE;
	return candidate;
}

static void find_candidates(const struct pattern *pattern, struct image *img, candidate_vec *out)
{
	enum symbol_fit best = SYMBOL_BY_GLOB;
	size_t count = 0;
	const struct symbol *symbols =
	        any_name_may_match(pattern, img) ? image_symbols(img, &count) : NULL;

	for (size_t i = 0; i < count; i++) {
		if (!may_fit(pattern, symbols[i].name))
			continue;
		struct candidate candidate = examine(pattern, img, &symbols[i]);

		if (candidate.fit > best)
			out->count = 0;
		best = MAX_OF(best, candidate.fit);
		if (candidate.fit == best)
			vec_push(out, candidate);
	}
}

/* Accepts only the known start of a function: any other address might be inside an instruction. */
static void match_address(const struct pattern *pattern, struct image *img, match_vec *out)
{
	const struct code_range *range = image_range_at(img, pattern->addr);

	if (!range || range->addr != pattern->addr || range->owner || range->is_plt)
		return;
	struct image *named = image_with_names(img);
	const struct code_range *same = image_range_at(named, range->addr);

	if (!same || same->addr != range->addr || !same->symbol) {
		vec_push(out, (struct match){.addr = pattern->addr,
		                             .name = mem_printf("0x%" PRIx64, pattern->addr),
		                             .is_exact = true});
		return;
	}
	struct candidate only = {same->symbol, SYMBOL_WHOLE,
	                         .is_by_suffix = demangle_suffix(same->symbol->name).is_copy};
	char *async_name = async_fn_name(same->symbol->name);

	only.is_async = async_name && async_fn_is_body(named, &only);
	free(async_name);
	variants_add_one(named, &only, out);
}

void pattern_match(const struct pattern *pattern, struct image *img, match_vec *out)
{
	candidate_vec candidates = {0};

	if (pattern->is_address) {
		match_address(pattern, img, out);
		return;
	}
	img = image_with_names(img);
	find_candidates(pattern, img, &candidates);
	variants_add_matches(img, &candidates, out);
	vec_free(&candidates);
}

bool pattern_has_whole_match(const struct pattern *pattern, struct image *img)
{
	bool is_library = strstr(basename(img->path), ".so"), is_by_suffix;
	size_t count = 0;
	const struct name *names =
	        pattern->has_path ? image_names(image_with_names(img), &count) : NULL;

	for (size_t i = 0; i < count; i++) {
		const struct name *name = &names[i];

		if (name->kind <= NAME_IFUNC && !name->is_old_version &&
		    !(is_library && name->is_local) &&
		    fit_symbol(pattern, name->text, &is_by_suffix) == SYMBOL_WHOLE)
			return true;
	}
	return false;
}

static void free_match(struct match *match)
{
	free(match->name);
	free(match->note);
}

void matches_drop_partial(match_vec *matches)
{
	size_t kept = 0;

	vec_foreach (match, matches) {
		if (match->is_partial)
			free_match(match);
		else
			matches->items[kept++] = *match;
	}
	matches->count = kept;
}

void matches_free(match_vec *matches)
{
	vec_foreach (match, matches)
		free_match(match);
	vec_free(matches);
}
