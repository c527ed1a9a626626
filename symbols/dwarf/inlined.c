/* Finds the functions that the compiler copied into their callers. */
#include "symbols/dwarf/inlined.h"

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "symbols/demangle.h"
#include "symbols/dwarf/debug_private.h"
#include "symbols/dwarf/inlined_private.h"

enum {
	LONGEST_INLINE_STRING =
	        3 /* gcc keeps a name in its entry if an offset would be no shorter */
};

/* One function that an origin was inlined in. */
struct host {
	uint64_t origin; /* its index */
	uint64_t addr;
};

struct walk {
	struct dict with_code; /* the origins that have code of their own */
	struct dict pairs;     /* of a caller, and the index of an origin that was inlined there */
	struct map described;  /* by a function's address: the unit whose copies in it count */
	VEC(struct host) hosts;
};

const char *inlined_name(Dwarf_Die *die)
{
	Dwarf_Attribute found;
	const char *name = dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &found));

	/* In C, a linkage name is only an internal alias, such as glibc's __GI_abort. */
	return name && demangle_applies(name) ? name : die_name(die);
}

/* Each source file has its own entry for a function from a header, and two files may each have a
 * static function of one name. The name and the line tell which are the same. gcc gives a lambda
 * neither, so there it is the entry itself. */
uint64_t inlined_identity(Dwarf_Die *die)
{
	uint64_t line = die_number(die, DW_AT_decl_line, 0);
	Dwarf_Attribute name;

	if (line || demangle_applies(inlined_name(die)) ||
	    !starts_with(die_name(die), "operator()"))
		return line;
	return (uintptr_t)dwarf_attr_integrate(die, DW_AT_name, &name)->valp;
}

static struct dict_key origin_key(Dwarf_Die *die)
{
	return dict_text(inlined_name(die), inlined_identity(die));
}

uint64_t die_first_address(Dwarf_Die *die)
{
	Dwarf_Addr base, start, end;

	if (!dwarf_entrypc(die, &start) || dwarf_ranges(die, 0, &base, &start, &end) > 0)
		return start;
	return 0;
}

static const struct code_range *caller_of(struct image *img, uint64_t addr)
{
	const struct code_range *range = image_range_at(img, addr);

	return range && range->owner ? image_range_at(img, range->owner) : range;
}

bool inlined_may_be_own_part(Dwarf_Die *die)
{
	return die_number(die, DW_AT_call_line, 0) == die_number(die, DW_AT_decl_line, 0) &&
	       die_number(die, DW_AT_call_column, 0) == die_number(die, DW_AT_decl_column, 0);
}

/* The part and the function may go by different aliases. */
static bool is_own_part(struct image *img, Dwarf_Die *die, const char *caller)
{
	return inlined_may_be_own_part(die) &&
	       (!strcmp(caller, inlined_name(die)) ||
	        image_lookup(img, caller) == image_lookup(img, inlined_name(die)));
}

/* gcc gives no mangled name to a C++ function that is private to its file. */
static const char *name_to_match(struct debug_info *info, Dwarf_Die *die)
{
	char *qualified = demangle_applies(inlined_name(die)) ? NULL : die_function_name(info, die);

	return qualified ? debug_keep(info, qualified) : inlined_name(die);
}

static struct inlined_copies *describe_origin(struct debug_info *info, Dwarf_Die *die)
{
	Dwarf_Die result;
	struct inlined_copies copies = {.entry_name = inlined_name(die),
	                                .identity = inlined_identity(die),
	                                .is_async_body = starts_with(die_name(die), "{async_fn#"),
	                                .creates_future =
	                                        die_reference(die, DW_AT_type, &result) &&
	                                        starts_with(die_name(&result), "{async_fn_env#")};

	return debug_keep(info, mem_dup(&copies, sizeof(copies)));
}

static void add_copy(struct debug_info *info, struct walk *walk, Dwarf_Die *die)
{
	const struct code_range *host = caller_of(info->img, die_first_address(die));
	const char *caller = host && host->symbol ? host->symbol->name : NULL;

	if (!caller || !*inlined_name(die) || is_own_part(info->img, die, caller))
		return;
	/* Each unit that had a function from a header may describe the one that the linker kept. */
	if (!map_get(&walk->described, host->addr))
		map_put(&walk->described, host->addr, die->cu);
	if (map_get(&walk->described, host->addr) != die->cu)
		return;
	struct dict_entry *origin = dict_add(&info->inlined_origins, origin_key(die));
	size_t index = origin->index;
	struct dict_entry *pair =
	        dict_add(&walk->pairs, (struct dict_key){&host->addr, sizeof(host->addr), index});

	if (!origin->value) {
		origin->value = describe_origin(info, die);
		vec_push(&info->inlined,
		         (struct inlined_function){.raw = name_to_match(info, die)});
	}
	struct inlined_function *function = &info->inlined.items[index];

	((struct inlined_copies *)origin->value)->count += !inlined_may_be_own_part(die);
	if (pair->value)
		return;
	pair->value = walk;
	vec_push(&walk->hosts, (struct host){index, host->addr});
	if (function->caller_count < INLINED_CALLERS_KEPT)
		function->callers[function->caller_count] = caller;
	function->caller_count++;
}

static bool visit(struct debug_info *info, Dwarf_Die *die, void *context)
{
	struct walk *walk = context;

	if (dwarf_tag(die) == DW_TAG_inlined_subroutine)
		add_copy(info, walk, die);
	else if (dwarf_tag(die) == DW_TAG_subprogram && die_first_address(die))
		dict_add(&walk->with_code, origin_key(die));
	return true;
}

static struct inlined_copies *copies_at(const struct debug_info *info, size_t index)
{
	return info->inlined_origins.entries.items[index]->value;
}

static void keep_hosts(struct debug_info *info, const struct walk *walk)
{
	uint64_t *all = debug_keep(info, mem_array(walk->hosts.count + 1, sizeof(*all)));

	for (size_t i = 0; i < info->inlined.count; all += info->inlined.items[i++].caller_count)
		copies_at(info, i)->hosts = all;
	vec_foreach (host, &walk->hosts) {
		struct inlined_copies *copies = copies_at(info, host->origin);

		copies->hosts[copies->host_count++] = host->addr;
	}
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
	}
	keep_hosts(info, &walk);
	vec_free(&walk.hosts);
	map_free(&walk.described);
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
		const struct dict_entry *origin =
		        dict_find(&info->inlined_origins, origin_key(&die));

		function = origin ? &info->inlined.items[origin->index] : NULL;
		debug_unlock(info);
	}
	debug_unlock(info);
	return function;
}

const struct inlined_copies *debug_inlined_copies(struct image *img,
                                                  const struct inlined_function *function)
{
	struct debug_info *info = lock_index(img);
	const struct inlined_copies *copies =
	        copies_at(info, (size_t)(function - info->inlined.items));

	debug_unlock(info);
	return copies;
}

static const Elf_Data *strings_of(const struct dwarf_file *file)
{
	const char *first = file->dwarf ? dwarf_getstring(file->dwarf, 0, NULL) : NULL;

	return first ? dwarf_file_section_of(file, first) : NULL;
}

static bool strings_have(const struct dwarf_file *file, const char *word, size_t length)
{
	const Elf_Data *strings = strings_of(file);

	return strings && memmem(strings->d_buf, strings->d_size, word, length);
}

/* Returns the next whole string that holds the word, and moves *offset past it. NULL at the end. */
static const char *next_string_with(const Elf_Data *strings, size_t *offset, const char *word,
                                    size_t length)
{
	const char *rest = (const char *)strings->d_buf + *offset;
	size_t size = strings->d_size - *offset;
	const char *found = memmem(rest, size, word, length);
	const char *end = found ? memchr(found, 0, size - (size_t)(found - rest)) : NULL;

	if (!end)
		return NULL;
	const char *before = memrchr(rest, 0, (size_t)(found - rest));

	*offset += (size_t)(end + 1 - rest);
	return before ? before + 1 : rest;
}

bool debug_has_name_without_symbol(struct image *img, const char *word, size_t length,
                                   bool test(const char *raw, void *context), void *context)
{
	struct debug_info *info = debug_lock(img);
	bool has_one = false;

	if (!info)
		return false;
	const Elf_Data *sections[] = {strings_of(&info->file), strings_of(&info->shared)};

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		const char *raw;

		for (size_t offset = 0;
		     !has_one && sections[i] &&
		     (raw = next_string_with(sections[i], &offset, word, length));)
			has_one = demangle_applies(raw) && test(raw, context) &&
			          !image_lookup(img, raw);
	}
	debug_unlock(info);
	return has_one;
}

/* Short names, and those of split units are not among the file's strings. */
bool debug_may_have_word(struct image *img, const char *word, size_t length)
{
	struct debug_info *info = debug_lock(img);
	uint8_t kind;

	if (!info)
		return false;
	bool may_have = length <= LONGEST_INLINE_STRING ||
	                strings_have(&info->file, word, length) ||
	                strings_have(&info->shared, word, length);

	vec_foreach (unit, &info->units)
		may_have |=
		        !dwarf_cu_info(unit->head.cu, NULL, &kind, NULL, NULL, NULL, NULL, NULL) &&
		        kind == DW_UT_skeleton;
	debug_unlock(info);
	return may_have;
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
