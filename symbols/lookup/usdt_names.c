/* A static probe's note names a variable as the assembler knew it, within one source file. Several
 * files of a program may each have a variable of that name. */
#include "symbols/lookup/usdt_names.h"

#include "base/macros.h"
#include "symbols/dwarf/debug_private.h"

typedef VEC(const struct name *) name_list;

/* Lists the symbols that have this name, one for each address. */
static name_list list_candidates(const struct name *names, size_t count, const char *text)
{
	name_list found = {0};

	for (size_t i = 0; i < count; i++) {
		bool is_new = !strcmp(names[i].text, text);

		vec_foreach (known, &found)
			is_new = is_new && (*known)->addr != names[i].addr;
		if (is_new)
			vec_push(&found, &names[i]);
	}
	return found;
}

/* The candidate from that source file, if there is exactly one. Globals are unit 0. */
static const struct name *only_in_unit(const name_list *candidates, uint32_t unit)
{
	const struct name *only = NULL;

	vec_foreach (name, candidates) {
		if ((*name)->unit != unit)
			continue;
		if (only)
			return NULL;
		only = *name;
	}
	return only;
}

/* The symbol table groups the local symbols by source file, so it tells the file of a static
 * function. Its last group is of no use: linkers add to it the globals that they have
 * made local. */
static const struct name *choose_by_symbols(struct image *img, uint64_t site,
                                            const name_list *candidates)
{
	const struct code_range *range = image_range_at(img, site);
	uint32_t unit = 0, last_unit = 0;

	vec_foreach (name, &img->names) {
		last_unit = MAX_OF(last_unit, name->unit);
		if (range && name->addr == range->addr && name->kind == NAME_FUNCTION)
			unit = MAX_OF(unit, name->unit);
	}
	return unit && unit != last_unit ? only_in_unit(candidates, unit) : NULL;
}

struct search {
	const name_list *candidates;
	bool is_thread_local;
	const struct name *defined; /* by the unit */
	bool is_declared;           /* as a global that another unit defines */
};

static bool check_variable(struct debug_info *info, Dwarf_Die *die, void *context)
{
	struct search *search = context;
	Dwarf_Attribute attribute;
	bool is_thread_local;
	uint64_t addr;

	(void)info;
	if (dwarf_tag(die) != DW_TAG_variable)
		return true;
	if (die_variable_address(die, &addr, &is_thread_local)) {
		vec_foreach (name, search->candidates)
			if ((*name)->addr == addr && is_thread_local == search->is_thread_local)
				search->defined = *name;
	} else if (die_flag(die, DW_AT_external)) {
		const char *text =
		        dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute));

		search->is_declared |=
		        !strcmp(text ?: die_name(die), search->candidates->items[0]->text);
	}
	return false;
}

static const struct name *choose_by_dwarf(struct image *img, uint64_t site,
                                          const name_list *candidates, bool is_thread_local)
{
	struct search search = {.candidates = candidates, .is_thread_local = is_thread_local};
	struct debug_info *info = debug_lock(img);

	if (!info)
		return NULL;
	debug_walk_unit_at(info, site, check_variable, &search);
	debug_unlock(info);
	return search.defined ?: search.is_declared ? only_in_unit(candidates, 0) : NULL;
}

/* A library reaches the variables that it exports only through its GOT, never by name. So if a
 * stripped library exports the name, the note means another, local variable. */
static bool may_hide_a_local(struct image *img)
{
	return image_is_stripped(img) && img->file->header->e_type == ET_DYN &&
	       !elf_file_program(img->file, PT_INTERP);
}

static const struct name *choose(struct image *img, uint64_t site, const char *text,
                                 bool is_thread_local)
{
	size_t count;
	const struct name *names = image_names(img, &count), *chosen = NULL;
	name_list candidates = is_thread_local ? list_candidates(img->thread_locals.items,
	                                                         img->thread_locals.count, text)
	                                       : list_candidates(names, count, text);

	if (candidates.count == 1 && !may_hide_a_local(img))
		chosen = candidates.items[0];
	else if (candidates.count > 1)
		chosen = choose_by_symbols(img, site, &candidates)
		                 ?: choose_by_dwarf(img, site, &candidates, is_thread_local);
	vec_free(&candidates);
	return chosen;
}

uint64_t operand_address(struct image *img, uint64_t site, const char *name)
{
	const struct name *chosen = choose(image_with_names(img), site, name, false);

	return chosen ? chosen->addr : 0;
}

int64_t operand_thread_offset(struct image *img, uint64_t site, const char *name)
{
	const struct name *chosen = choose(image_with_names(img), site, name, true);
	const Elf64_Phdr *block = elf_file_program(img->file, PT_TLS);

	return chosen && block ? machine_thread_offset(block, chosen->addr) : 0;
}
