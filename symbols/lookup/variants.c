/* Compilers and linkers make several symbols of one function, and one piece of code of several
 * functions. This picks the symbols whose calls add up to those that the programmer means. */
#include "symbols/lookup/pattern_private.h"

#include "base/buffer.h"
#include "base/dict.h"
#include "base/mem.h"
#include "base/strings.h"
#include "symbols/demangle.h"
#include "symbols/image_private.h"
#include "symbols/parts.h"

#define RESUMPTIONS "each of its resumptions is timed as a call, and the time between them is not"

enum {
	SHARERS_NAMED = 3
};

struct variant {
	struct candidate found;
	struct symbol_suffix suffix;
	const struct symbol_facts *facts;
	char *name;
	struct variant *next;   /* with the same key */
	struct variant *leader; /* of a copy */
	bool is_dropped, has_parts;
};

static const char *raw_of(const struct variant *variant)
{
	return variant->found.symbol->name;
}

/* ---- Symbols that only lead to another ---- */

static bool is_go_method_wrapper(const struct variant *variant, const struct variant *other)
{
	return strstr(raw_of(variant), ".(*") && !strstr(raw_of(other), ".(*");
}

static bool is_go_instance_wrapper(const struct variant *variant, const struct variant *other)
{
	return !strstr(raw_of(variant), "go.shape.") && strstr(raw_of(other), "go.shape.");
}

/* A function may have a symbol for each calling convention. Assembly uses the older, .abi0. */
static bool is_go_abi_wrapper(struct image *img, const struct variant *variant,
                              const struct variant *other)
{
	const struct variant *older = variant->suffix.is_assembly_abi ? variant : other;

	return variant->suffix.is_assembly_abi != other->suffix.is_assembly_abi &&
	       (image_go_origin(img, older->found.symbol->addr) == GO_ASSEMBLY) == (older == other);
}

/* Whether every call of variant's function is better seen at other. */
static bool gives_way(struct image *img, const struct variant *variant, const struct variant *other)
{
	if (image_is_go(img) && !demangle_applies(raw_of(variant)) &&
	    variant->found.fit != SYMBOL_BY_GLOB && strchr(variant->name, '.'))
		return is_go_method_wrapper(variant, other) ||
		       is_go_instance_wrapper(variant, other) ||
		       is_go_abi_wrapper(img, variant, other);
	return variant->suffix.resumes < other->suffix.resumes ||
	       variant->suffix.is_behind_table < other->suffix.is_behind_table;
}

/* Only a few symbols can be given way to, so a big family costs little. */
static void drop_wrappers(struct image *img, struct variant *family)
{
	for (struct variant *other = family; other; other = other->next)
		if (other->suffix.resumes || other->suffix.is_behind_table || image_is_go(img))
			for (struct variant *variant = family; variant; variant = variant->next)
				variant->is_dropped |= gives_way(img, variant, other);
}

/* An async fn's own symbol only makes the future. Its body may have no symbol, if it was inlined
 * in the future that awaits it. */
static void drop_creations(struct image *img, struct variant *family)
{
	bool has_body = false, is_plain = false;

	for (struct variant *variant = family; variant; variant = variant->next)
		has_body |= variant->found.is_async;
	for (struct variant *variant = family; variant; variant = variant->next) {
		if (variant->found.is_async || (!has_body && variant->found.fit == SYMBOL_BY_GLOB))
			continue;
		variant->is_dropped |= async_fn_is_creation(img, &variant->found, has_body);
		is_plain |= !variant->is_dropped;
	}
	/* Then what seemed its body is only an async block in it. */
	for (struct variant *block = family; is_plain && block; block = block->next) {
		if (!block->found.is_async)
			continue;
		block->found.is_async = false;
		block->is_dropped = block->found.fit != SYMBOL_BY_GLOB;
		free(block->name);
		block->name = demangle_function(raw_of(block));
	}
}

/* ---- Copies ---- */

/* Each file makes its own copies of a C++ template or inline function, which are still one. */
static bool is_in_one_file(const char *raw)
{
	return !starts_with(raw, "_Z") || starts_with(raw, "_ZL") || strstr(raw, "_GLOBAL__N");
}

/* How surely a copy is of the same function as other, which has its name. 0 if it is not. */
static int kinship(const struct variant *copy, const struct variant *other)
{
	bool same_file = copy->facts->unit == other->facts->unit;
	size_t length = copy->suffix.original;

	if (other == copy || other->is_dropped || other->leader || other->found.symbol->is_ifunc ||
	    (other->suffix.is_copy && other > copy))
		return 0;
	if (length != other->suffix.original || memcmp(raw_of(copy), raw_of(other), length) != 0)
		return 0;
	if (other->suffix.is_copy)
		return same_file || !is_in_one_file(raw_of(copy));
	return same_file ? 3 : !other->facts->unit ? 2 : 0;
}

/* LTO may rename a function, as f.lto_priv.0, after it was copied. */
static struct variant *only_original(struct variant *family)
{
	struct variant *found = NULL;

	for (struct variant *variant = family; variant; variant = variant->next) {
		if (variant->suffix.is_copy || variant->is_dropped)
			continue;
		if (found)
			return NULL;
		found = variant;
	}
	return found && strstr(raw_of(found), ".lto_priv.") ? found : NULL;
}

static void join_copies(struct image *img, struct variant *family)
{
	struct part_heads heads;

	for (struct variant *copy = family; copy; copy = copy->next) {
		if (!copy->suffix.is_copy || copy->is_dropped)
			continue;
		if (copy->suffix.is_part &&
		    !part_find_heads(img, copy->found.symbol->addr, &heads)) {
			copy->is_dropped = true;
			continue;
		}
		int best = 0;

		for (struct variant *other = family; other; other = other->next) {
			int score = kinship(copy, other);

			if (score > best) {
				best = score;
				copy->leader = other;
			}
		}
		if (!copy->leader && copy->suffix.original == copy->suffix.stem)
			copy->leader = only_original(family);
		(copy->leader ?: copy)->has_parts |= copy->suffix.is_part;
	}
}

/* ---- Folded functions ---- */

/* C libraries give a function more names on purpose: weak, reserved, or for old programs. */
static bool is_alias(const struct variant *variant, const struct symbol *other,
                     const struct symbol_facts *facts)
{
	return facts->is_label || facts->is_old_version ||
	       other->is_ifunc != variant->found.symbol->is_ifunc ||
	       (!demangle_applies(other->name) &&
	        (*other->name == '_' || facts->is_weak || variant->facts->is_weak));
}

static void note_sharers(struct image *img, const struct variant *variant, struct buffer *note)
{
	const struct symbol *symbols = img->symbols.items, *end = symbols + img->symbols.count;
	const struct symbol *other = variant->found.symbol;
	uint64_t addr = other->addr;
	struct dict seen = {0};

	while (other > symbols && other[-1].addr == addr)
		other--;
	if (other + 1 == end || other[1].addr != addr)
		return;
	char *own = demangle_function(raw_of(variant));

	dict_add(&seen, dict_text(own, 0));
	free(own);
	for (; other < end && other->addr == addr; other++) {
		if (is_alias(variant, other, &img->symbol_facts.items[other - symbols]))
			continue;
		char *name = demangle_function(other->name);

		dict_add(&seen, dict_text(name, 0));
		free(name);
	}
	size_t count = seen.entries.count - 1;

	for (size_t i = 1; i <= count && i <= SHARERS_NAMED; i++)
		buffer_printf(note, "%s%s%s", i == 1 && note->size ? "; " : "",
		              i == 1       ? "the same code as "
		              : i == count ? " and "
		                           : ", ",
		              seen.entries.items[i]->bytes);
	if (count > SHARERS_NAMED)
		buffer_printf(note, " and %zu more", count - SHARERS_NAMED);
	if (count)
		buffer_printf(note, ", whose calls count too");
	dict_free(&seen);
}

/* ---- Matches ---- */

static char *describe(struct image *img, const struct variant *variant)
{
	struct buffer note = {0};

	if (variant->found.is_async)
		buffer_printf(&note, "an async fn: " RESUMPTIONS);
	else if (variant->suffix.resumes && strstr(raw_of(variant), ".actor"))
		buffer_printf(&note, "a coroutine: " RESUMPTIONS
		                     "; its creation and its destruction count too");
	else if (variant->suffix.resumes)
		buffer_printf(&note, "a coroutine: " RESUMPTIONS
		                     "; nor is what it does before it first suspends");
	else if (variant->found.fit != SYMBOL_BY_GLOB &&
	         async_fn_may_be_creation(img, variant->found.symbol))
		buffer_printf(&note, "if it is an async fn, this is only its creation; build with "
		                     "debug information to time its resumptions");
	note_sharers(img, variant, &note);
	return note.data;
}

static void add_match(struct image *img, const struct variant *variant, match_vec *out)
{
	const struct candidate *found = &variant->found;
	const struct variant *leader = variant->leader;

	vec_push(out, (struct match){.addr = found->symbol->addr,
	                             .name = mem_strdup(variant->name),
	                             .raw = found->symbol->name,
	                             .is_ifunc = found->symbol->is_ifunc,
	                             .is_exact = found->fit != SYMBOL_BY_GLOB,
	                             .is_partial = found->fit == SYMBOL_PARTIAL,
	                             .note = describe(img, variant),
	                             .copy_of = leader ? leader->found.symbol->addr : 0,
	                             .is_part = variant->suffix.is_part && !found->is_by_suffix,
	                             .has_parts = (leader ?: variant)->has_parts});
}

static struct variant variant_of(struct image *img, const struct candidate *found)
{
	const char *raw = found->symbol->name;

	return (struct variant){
	        .found = *found,
	        .suffix = demangle_suffix(raw),
	        .facts = &img->symbol_facts.items[found->symbol - img->symbols.items],
	        .name = found->is_async       ? async_fn_name(raw)
	                : found->is_by_suffix ? demangle(raw)
	                                      : demangle_function(raw)};
}

/* The variants of a function have its name, but Go's wrappers spell that in their own ways. */
static char *key_of(struct image *img, const struct variant *variant)
{
	struct name_path path;

	if (!image_is_go(img) || variant->found.fit == SYMBOL_BY_GLOB)
		return mem_strdup(variant->name);
	char *name = demangle_short(raw_of(variant));
	char *key = name_path_parse(name, &path) ? name_path_join(&path, ".") : mem_strdup(name);

	free(name);
	return key;
}

static void sort_out(struct image *img, struct variant *variants, size_t count)
{
	struct dict families = {0};

	for (size_t i = count; i--;) {
		if (variants[i].found.is_by_suffix)
			continue;
		char *key = key_of(img, &variants[i]);
		struct dict_entry *family = dict_add(&families, dict_text(key, 0));

		variants[i].next = family->value;
		family->value = &variants[i];
		free(key);
	}
	vec_foreach (family, &families.entries) {
		drop_wrappers(img, (*family)->value);
		drop_creations(img, (*family)->value);
		join_copies(img, (*family)->value);
	}
	dict_free(&families);
}

/* Keeps the first name of each address, which is the best. */
static void drop_aliases(struct variant *variant, const struct variant *end)
{
	for (struct variant *kept = NULL; variant < end; variant++) {
		const struct symbol *symbol = variant->found.symbol;

		if (variant->is_dropped)
			continue;
		if (kept && kept->found.symbol->addr == symbol->addr &&
		    kept->found.symbol->is_ifunc == symbol->is_ifunc) {
			variant->is_dropped = true;
			kept->has_parts |= variant->has_parts;
		} else {
			kept = variant;
		}
	}
}

void variants_add_matches(struct image *img, const candidate_vec *candidates, match_vec *out)
{
	struct variant *variants = mem_array(candidates->count + 1, sizeof(*variants));
	struct variant *end = variants + candidates->count;

	for (size_t i = 0; i < candidates->count; i++)
		variants[i] = variant_of(img, &candidates->items[i]);
	sort_out(img, variants, candidates->count);
	drop_aliases(variants, end);
	for (struct variant *variant = variants; variant < end; variant++)
		if (!variant->is_dropped && !variant->leader)
			add_match(img, variant, out);
	for (struct variant *variant = variants; variant < end; variant++)
		if (!variant->is_dropped && variant->leader)
			add_match(img, variant, out);
	for (struct variant *variant = variants; variant < end; variant++)
		free(variant->name);
	free(variants);
}

void variants_add_one(struct image *img, const struct candidate *candidate, match_vec *out)
{
	struct variant variant = variant_of(img, candidate);

	add_match(img, &variant, out);
	free(variant.name);
}
