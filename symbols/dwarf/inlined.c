/* Finds the functions that the compiler copied into their callers. */
#include "symbols/dwarf/debug_private.h"

#include "base/buffer.h"
#include "base/macros.h"
#include "symbols/demangle.h"

struct walk {
	struct map index_by_origin; /* one more than the index in info->inlined */
	struct map seen;            /* origins with their own code, and (origin, caller) pairs */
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
static uint64_t origin_key(Dwarf_Die *die)
{
	const char *name = raw_name(die);

	return map_hash(name, strlen(name), die_number(die, DW_AT_decl_line, 0) << 32);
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
	uint64_t origin = origin_key(die), pair = map_hash(&caller, sizeof(caller), origin);

	if (!caller || !*raw_name(die) || map_get(&walk->seen, pair) ||
	    is_own_part(info->img, die, caller))
		return;
	map_put(&walk->seen, pair, walk);
	size_t number = (uintptr_t)map_get(&walk->index_by_origin, origin);

	if (!number) {
		vec_push(&info->inlined, (struct inlined_function){.raw = raw_name(die)});
		number = info->inlined.count;
		map_put(&walk->index_by_origin, origin, (void *)(uintptr_t)number);
	}
	struct inlined_function *function = &info->inlined.items[number - 1];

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
		map_put(&walk->seen, origin_key(die), walk);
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
	map_foreach (entry, &walk.index_by_origin) {
		struct inlined_function *function =
		        &info->inlined.items[(uintptr_t)entry->value - 1];

		function->has_own_code = map_get(&walk.seen, entry->key) != NULL;
		map_put(&info->inlined_by_origin, entry->key, function);
	}
	map_free(&walk.index_by_origin);
	map_free(&walk.seen);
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
		function = map_get(&info->inlined_by_origin, origin_key(&die));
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
