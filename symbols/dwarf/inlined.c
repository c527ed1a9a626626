/* Finds the functions that the compiler copied into their callers. */
#include "symbols/dwarf/debug_private.h"

#include "base/buffer.h"
#include "base/macros.h"
#include "symbols/demangle.h"

struct walk {
	struct dict with_code; /* the origins that have code of their own */
	struct dict pairs;     /* of a caller, and the index of an origin that was inlined there */
};

static const char *raw_name(Dwarf_Die *die)
{
	Dwarf_Attribute found;
	const char *name = dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &found));

	/* In C, a linkage name is only an internal alias, such as glibc's __GI_abort. */
	return name && demangle_applies(name) ? name : die_name(die);
}

/* Each source file has its own entry for a function from a header, and two files may each have a
 * static function of one name. The name and the line tell which are the same. */
static struct dict_key origin_key(Dwarf_Die *die)
{
	return dict_text(raw_name(die), die_number(die, DW_AT_decl_line, 0));
}

static uint64_t first_address(Dwarf_Die *die)
{
	Dwarf_Addr base, start, end;

	if (!dwarf_entrypc(die, &start) || dwarf_ranges(die, 0, &base, &start, &end) > 0)
		return start;
	return 0;
}

static const char *caller_name(struct image *img, uint64_t addr)
{
	const struct code_range *range = image_range_at(img, addr);

	if (range && range->owner)
		range = image_range_at(img, range->owner);
	return range && range->symbol ? range->symbol->name : NULL;
}

/* When gcc splits a part off a function and then inlines it again, DWARF shows the function as
 * inlined in itself. The two may go by different aliases. */
static bool is_own_part(struct image *img, Dwarf_Die *die, const char *caller)
{
	return die_number(die, DW_AT_call_line, 0) == die_number(die, DW_AT_decl_line, 0) &&
	       (!strcmp(caller, raw_name(die)) ||
	        image_lookup(img, caller) == image_lookup(img, raw_name(die)));
}

static void add_copy(struct debug_info *info, struct walk *walk, Dwarf_Die *die)
{
	const char *caller = caller_name(info->img, first_address(die));

	if (!caller || !*raw_name(die) || is_own_part(info->img, die, caller))
		return;
	size_t index = dict_add(&info->inlined_origins, origin_key(die))->index;
	struct dict_entry *pair =
	        dict_add(&walk->pairs, (struct dict_key){&caller, sizeof(caller), index});

	if (pair->value)
		return;
	pair->value = walk;
	if (index == info->inlined.count)
		vec_push(&info->inlined, (struct inlined_function){.raw = raw_name(die)});
	struct inlined_function *function = &info->inlined.items[index];

	if (function->caller_count < INLINED_CALLERS_KEPT)
		function->callers[function->caller_count] = caller;
	function->caller_count++;
}

static bool visit(struct debug_info *info, Dwarf_Die *die, void *context)
{
	struct walk *walk = context;

	if (dwarf_tag(die) == DW_TAG_inlined_subroutine)
		add_copy(info, walk, die);
	else if (dwarf_tag(die) == DW_TAG_subprogram && first_address(die))
		dict_add(&walk->with_code, origin_key(die));
	return true;
}

static struct debug_info *lock_index(struct image *img)
{
	struct debug_info *info = debug_lock(img);
	struct walk walk = {0};

	if (!info || info->has_inlined)
		return info;
	info->has_inlined = true;
	debug_walk(info, visit, &walk);
	vec_foreach (each, &info->inlined_origins.entries) {
		struct dict_entry *origin = *each;
		struct inlined_function *function = &info->inlined.items[origin->index];

		function->has_own_code =
		        dict_find(&walk.with_code,
		                  (struct dict_key){origin->bytes, origin->size, origin->tag});
		origin->value = function;
	}
	dict_free(&walk.with_code);
	dict_free(&walk.pairs);
	return info;
}

const struct inlined_function *debug_inlined_functions(struct image *img, size_t *count)
{
	struct debug_info *info = lock_index(img);

	*count = 0;
	if (!info)
		return NULL;
	debug_unlock(info);
	*count = info->inlined.count;
	return info->inlined.items;
}

const struct inlined_function *debug_inlined_at(struct image *img, uint64_t addr)
{
	const struct inlined_function *function = NULL;
	struct debug_info *info = debug_lock(img);
	Dwarf_Die die;

	if (!info)
		return NULL;
	if (debug_function_at(info, addr, &die) && lock_index(img)) {
		function = dict_get(&info->inlined_origins, origin_key(&die));
		debug_unlock(info);
	}
	debug_unlock(info);
	return function;
}

char *debug_inlined_callers(const struct inlined_function *function)
{
	size_t kept = MIN_OF(function->caller_count, (size_t)INLINED_CALLERS_KEPT);
	struct buffer text = {0};

	for (size_t i = 0; i < kept; i++) {
		char *name = demangle_short(function->callers[i]);

		buffer_printf(&text, "%s%s",
		              !i                                ? ""
		              : i + 1 == function->caller_count ? " and "
		                                                : ", ",
		              name);
		free(name);
	}
	if (function->caller_count > kept)
		buffer_printf(&text, " and %zu more", function->caller_count - kept);
	return buffer_take(&text);
}
