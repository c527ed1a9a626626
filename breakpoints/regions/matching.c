#include "breakpoints/regions/matching.h"

#include <ctype.h>
#include <string.h>

#include "base/dict.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "symbols/demangle.h"
#include "symbols/dwarf/inlined.h"
#include "symbols/image.h"
#include "symbols/lookup/go_source.h"
#include "symbols/lookup/lines.h"

struct matcher {
	const struct pattern *pattern;
	struct image *img;
	struct regions *regions; /* opened when first needed */
	struct map taken;        /* the inlined functions that have a match */
	inlined_copies_vec go;   /* read when first needed, if there is no DWARF */
	struct dict families;    /* of the mangled matches; the tag is 1 for a coroutine's */
	region_match_vec *out;
};

bool region_pattern_wants(const struct pattern *pattern, const char *path)
{
	return pattern_wants_object(pattern, path) || pattern_wants_lines_in(pattern, path);
}

/* A library may have a private function of any name, so it is not searched at first. */
enum copies_wanted region_pattern_copies(const struct pattern *pattern, bool wants_all,
                                         bool is_likely)
{
	if (wants_all)
		return COPIES_ALL;
	return is_likely || pattern_function(pattern) != pattern_text(pattern) ? COPIES_IF_ONLY
	                                                                       : COPIES_NONE;
}

static struct regions *regions_of(struct matcher *matcher)
{
	if (!matcher->regions)
		matcher->regions = regions_open(matcher->img);
	return matcher->regions;
}

static void match_lines(struct matcher *matcher)
{
	struct line_range lines;

	if (!lines_are_known(matcher->img) || !pattern_lines(matcher->pattern, &lines))
		return;
	struct region *region = region_of_lines(regions_of(matcher), &lines);

	if (region)
		vec_push(matcher->out,
		         (struct region_match){{.addr = region->addr,
		                                .name = mem_strdup(pattern_text(matcher->pattern)),
		                                .is_exact = true},
		                               .region = region});
	free((char *)lines.file);
}

static const inlined_copies_vec *go_functions(struct matcher *matcher)
{
	if (!matcher->go.count)
		matcher->go = go_source_inlined(matcher->img);
	return &matcher->go;
}

static const struct inlined_copies *copies_of(struct matcher *matcher, const struct match *match)
{
	if (go_source_is_needed(matcher->img))
		return go_source_inlined_named(go_functions(matcher), match->raw);
	const struct inlined_function *function = debug_inlined_at(matcher->img, match->addr);

	return function ? debug_inlined_copies(matcher->img, function) : NULL;
}

/* The stars and brackets of "Cache::operator[]" and of "main.(*T).Run" are none. */
static bool has_wildcard(const struct pattern *pattern)
{
	const char *name = pattern_function(pattern), *operation = strstr(name, ":operator");

	if (operation)
		return strpbrk(name, "*?[") &&
		       (strpbrk(name, "*?[") < operation || strchr(name, '?'));
	return pattern_is_glob(pattern) && !strchr(name, '(');
}

/* The overloads of a function and the instances of a generic are a family, and have this name in
 * common. The caller frees it. */
static char *family_of(const char *raw)
{
	char *name = demangle_short(raw);

	if (!demangle_applies(raw))
		name[strcspn(name, "(")] = 0;
	demangle_drop_templates(name);
	return name;
}

static bool is_in_family(const struct matcher *matcher, const char *raw, bool of_coroutine)
{
	char *family = family_of(raw);
	bool is_in = dict_find(&matcher->families, dict_text(family, of_coroutine));

	free(family);
	return is_in;
}

static void note_family(struct matcher *matcher, const char *raw)
{
	if (!raw || !demangle_applies(raw))
		return;
	char *family = family_of(raw);

	dict_add(&matcher->families, dict_text(family, demangle_suffix(raw).resumes));
	free(family);
}

static void add_function(struct matcher *matcher, struct match *match, bool with_copies)
{
	const struct inlined_copies *copies =
	        with_copies && !match->is_ifunc ? copies_of(matcher, match) : NULL;
	struct region *region = NULL;

	/* A part that was split off is called from the copies, which are counted already. */
	if (copies && match->is_part)
		return;
	if (copies && !map_get(&matcher->taken, (uintptr_t)copies)) {
		map_put(&matcher->taken, (uintptr_t)copies, matcher);
		region = region_of_copies(regions_of(matcher), copies);
	}
	vec_push(matcher->out, (struct region_match){*match, true, region});
	*match = (struct match){0};
}

struct inlined_candidate {
	const char *raw;
	const struct inlined_copies *copies;
	enum name_fit fit;
};

static enum name_fit fit_of(const struct pattern *pattern,
                            const struct inlined_candidate *candidate)
{
	if (candidate->copies->creates_future)
		return FIT_NONE;
	enum name_fit fit = candidate->copies->is_async_body
	                            ? pattern_fit_async(pattern, candidate->raw)
	                            : FIT_NONE;

	return fit ?: pattern_fit(pattern, candidate->raw);
}

static void add_copies(struct matcher *matcher, const struct inlined_candidate *candidate)
{
	struct region *region = region_of_copies(regions_of(matcher), candidate->copies);
	bool is_async = candidate->copies->is_async_body;

	if (!region)
		return;
	char *name = is_async ? async_fn_name(candidate->raw) : NULL;
	struct match match = {.addr = region->addr,
	                      .name = name ?: demangle_function(candidate->raw),
	                      .raw = candidate->raw,
	                      .is_partial = candidate->fit == FIT_PARTIAL};

	match.is_exact = !pattern_is_glob(matcher->pattern) ||
	                 (strstr(match.name, ":operator") && !has_wildcard(matcher->pattern)) ||
	                 !strcmp(match.name, pattern_function(matcher->pattern));
	if (is_async)
		match.note = mem_strdup("an async fn: each call is one resumption");
	vec_push(matcher->out, (struct region_match){match, .region = region});
}

/* A whole name wins over those that only end in the pattern. An inlined copy of a coroutine whose
 * resumptions have a match is only its creation. */
static void add_only_inlined(struct matcher *matcher, enum name_fit best, bool only_relatives)
{
	VEC(struct inlined_candidate) candidates = {0};
	size_t count;
	const struct inlined_function *all = debug_inlined_functions(matcher->img, &count);

	for (size_t i = 0; i < count; i++)
		if (!only_relatives || !all[i].has_own_code)
			vec_push(&candidates,
			         (struct inlined_candidate){
			                 all[i].raw, debug_inlined_copies(matcher->img, &all[i]),
			                 FIT_NONE});
	if (go_source_is_needed(matcher->img))
		vec_foreach (copies, go_functions(matcher))
			vec_push(&candidates,
			         (struct inlined_candidate){copies->entry_name, copies, FIT_NONE});
	vec_foreach (candidate, &candidates) {
		candidate->fit = fit_of(matcher->pattern, candidate);
		best = MAX_OF(best, candidate->fit);
	}
	vec_foreach (candidate, &candidates)
		if (best && candidate->fit == best &&
		    !map_get(&matcher->taken, (uintptr_t)candidate->copies) &&
		    !is_in_family(matcher, candidate->raw, true) &&
		    (!only_relatives || is_in_family(matcher, candidate->raw, false)))
			add_copies(matcher, candidate);
	vec_free(&candidates);
}

/* Where the word starts that ends at `end`. */
static size_t word_start(const char *name, size_t end)
{
	while (end && (isalnum((unsigned char)name[end - 1]) || name[end - 1] == '_'))
		end--;
	return end;
}

static bool is_wanted_relative(const char *raw, void *context)
{
	const struct matcher *matcher = context;

	return pattern_matches_name(matcher->pattern, raw) && is_in_family(matcher, raw, false);
}

/* Whether a match may have an overload or another instance that exists only inlined. */
static bool may_have_inlined_relatives(struct matcher *matcher)
{
	vec_foreach (family, &matcher->families.entries) {
		const char *name = (*family)->bytes;
		size_t end = (size_t)((strstr(name, "::operator") ?: strchr(name, 0)) - name);
		size_t start = word_start(name, end);

		if (start < end &&
		    debug_has_name_without_symbol(matcher->img, name + start, end - start,
		                                  is_wanted_relative, matcher))
			return true;
	}
	return false;
}

/* Listing the inlined functions takes a walk through all of the DWARF. So first see whether the
 * name is just one that the file imports, or is not in the DWARF at all. */
static bool may_be_only_inlined(const struct pattern *pattern, struct image *img)
{
	const char *name = pattern_function(pattern);
	size_t count, end = strcspn(name, "<(");

	if (!lines_are_known(img) || has_wildcard(pattern) || isdigit((unsigned char)*name))
		return false;
	const struct relocation *relocations = image_relocations(img, &count);

	for (size_t i = 0; i < count; i++)
		if (relocations[i].symbol && !relocations[i].symbol_addr &&
		    pattern_matches_name(pattern, relocations[i].symbol))
			return false;
	size_t start = word_start(name, end);

	return image_is_go(img) || debug_may_have_word(img, name + start, end - start);
}

void region_pattern_match(const struct pattern *pattern, struct image *img, const char *path,
                          enum copies_wanted copies, region_match_vec *out)
{
	struct matcher matcher = {.pattern = pattern, .img = img, .out = out};
	bool names_lines = pattern_wants_lines_in(pattern, path);
	enum name_fit best = FIT_NONE;
	match_vec functions = {0};

	if (pattern_wants_object(pattern, path))
		pattern_match(pattern, img, &functions);
	else
		copies = COPIES_NONE;
	vec_foreach (function, &functions) {
		best = MAX_OF(best, function->is_partial ? FIT_PARTIAL : FIT_WHOLE);
		if (copies == COPIES_ALL || (copies != COPIES_NONE && !has_wildcard(pattern)))
			note_family(&matcher, function->raw);
		add_function(&matcher, function, copies == COPIES_ALL);
	}
	if (names_lines && !functions.count)
		match_lines(&matcher);
	else if (copies == COPIES_ALL && (functions.count || pattern_is_glob(pattern)))
		add_only_inlined(&matcher, best, false);
	else if (copies != COPIES_NONE && !functions.count && may_be_only_inlined(pattern, img))
		add_only_inlined(&matcher, best, false);
	else if (copies != COPIES_NONE && may_have_inlined_relatives(&matcher))
		add_only_inlined(&matcher, best, true);
	dict_free(&matcher.families);
	matches_free(&functions);
	map_free(&matcher.taken);
	go_source_inlined_free(&matcher.go);
	regions_close(matcher.regions);
}

void region_matches_free(region_match_vec *matches)
{
	match_vec plain = {0};

	vec_foreach (each, matches) {
		vec_push(&plain, each->match);
		region_free(each->region);
	}
	matches_free(&plain);
	vec_free(matches);
}

uint64_t region_match_key(const struct region_match *match)
{
	const char *name = match->match.raw ?: match->match.name;

	if (match->has_function)
		return match->match.addr;
	return map_hash(name, strlen(name), match->match.addr) | UINT64_C(1) << 63;
}
