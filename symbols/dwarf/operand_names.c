/* A static probe's note names a variable as the assembler knew it, within one source file. Several
 * files of a program may each have a variable of that name. */
#include "symbols/dwarf/operand_names.h"

#include "base/macros.h"
#include "symbols/dwarf/debug_private.h"

typedef VEC(const struct name *) name_list;

/* One for each address. */
static name_list list_namesakes(const struct name *names, size_t count, const char *text)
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

/* The only one from that unit of the symbol table, where the globals are unit 0; or NULL. */
static const struct name *only_in_unit(const name_list *namesakes, uint32_t unit)
{
	const struct name *only = NULL;

	vec_foreach (name, namesakes) {
		if ((*name)->unit != unit)
			continue;
		if (only)
			return NULL;
		only = *name;
	}
	return only;
}

/* The symbol table groups the local symbols by source file, so it tells the file of a static
 * function. Its last group is of no use: linkers add to it the globals that they have made local.
 */
static const struct name *choose_by_symbols(struct image *img, uint64_t site,
                                            const name_list *namesakes)
{
	const struct code_range *range = image_range_at(img, site);
	uint32_t unit = 0, last_unit = 0;

	vec_foreach (name, &img->names) {
		last_unit = MAX_OF(last_unit, name->unit);
		if (range && name->addr == range->addr && name->kind == NAME_FUNCTION)
			unit = MAX_OF(unit, name->unit);
	}
	return unit && unit != last_unit ? only_in_unit(namesakes, unit) : NULL;
}

struct search {
	const name_list *namesakes;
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
		vec_foreach (name, search->namesakes)
			if ((*name)->addr == addr && is_thread_local == search->is_thread_local)
				search->defined = *name;
	} else if (die_flag(die, DW_AT_external)) {
		const char *text =
		        dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute));

		search->is_declared |=
		        !strcmp(text ?: die_name(die), search->namesakes->items[0]->text);
	}
	return false;
}

static const struct name *choose_by_dwarf(struct image *img, uint64_t site,
                                          const name_list *namesakes, bool is_thread_local)
{
	struct search search = {.namesakes = namesakes, .is_thread_local = is_thread_local};
	struct debug_info *info = debug_lock(img);

	if (!info)
		return NULL;
	debug_walk_unit_at(info, site, check_variable, &search);
	debug_unlock(info);
	return search.defined ?: search.is_declared ? only_in_unit(namesakes, 0) : NULL;
}

/* A library's code reaches what the library exports only through its GOT. So the note must mean a
 * local variable, whose symbol has been stripped. */
static bool is_only_an_exported_namesake(struct image *img)
{
	return image_is_stripped(img) && img->file->header->e_type == ET_DYN &&
	       !elf_file_program(img->file, PT_INTERP);
}

static const struct name *choose(struct image *img, uint64_t site, const char *text,
                                 bool is_thread_local)
{
	size_t count;
	const struct name *names = image_names(img, &count), *chosen = NULL;
	name_list namesakes = is_thread_local ? list_namesakes(img->thread_locals.items,
	                                                       img->thread_locals.count, text)
	                                      : list_namesakes(names, count, text);

	if (namesakes.count == 1 && !is_only_an_exported_namesake(img))
		chosen = namesakes.items[0];
	else if (namesakes.count > 1)
		chosen = choose_by_symbols(img, site, &namesakes)
		                 ?: choose_by_dwarf(img, site, &namesakes, is_thread_local);
	vec_free(&namesakes);
	return chosen;
}

uint64_t operand_address(struct image *img, uint64_t site, const char *name)
{
	const struct name *chosen = choose(image_fullest(img), site, name, false);

	return chosen ? chosen->addr : 0;
}

int64_t operand_thread_offset(struct image *img, uint64_t site, const char *name)
{
	const struct name *chosen = choose(image_fullest(img), site, name, true);
	const Elf64_Phdr *block = elf_file_program(img->file, PT_TLS);

	if (!chosen || !block)
		return 0;
	return (int64_t)(chosen->addr - ALIGN_UP(block->p_memsz, MAX_OF(block->p_align, 1)));
}
