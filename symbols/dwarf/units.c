#include "symbols/dwarf/debug_private.h"

#include "base/macros.h"
#include "symbols/dwarf/split.h"

static int compare_ranges(const void *left, const void *right)
{
	const struct unit_range *a = left, *b = right;

	return COMPARE(a->start, b->start);
}

static void list_units(struct debug_info *info, Dwarf *dwarf)
{
	Dwarf_Die head;

	for (Dwarf_CU *cu = NULL; !dwarf_get_units(dwarf, cu, &cu, NULL, NULL, &head, NULL);)
		if (head.addr)
			vec_push(&info->units, (struct debug_unit){.head = head});
}

/* libdw's own search needs .debug_aranges, which clang does not write. */
static void index_ranges(struct debug_info *info)
{
	Dwarf_Addr base, start, end;

	vec_foreach (unit, &info->units)
		for (ptrdiff_t at = 0;
		     (at = dwarf_ranges(&unit->head, at, &base, &start, &end)) > 0;)
			if (start && start < end) /* code that the linker dropped is at 0 */
				vec_push(&info->unit_ranges, (struct unit_range){start, end, unit});
	vec_sort(&info->unit_ranges, compare_ranges);
}

void debug_units_open(struct debug_info *info)
{
	struct image *img = info->img;
	const struct elf_file *file =
	        dwarf_file_is_in(img->file) ? img->file : image_debug_file(img);

	if (!dwarf_file_is_in(file) || !dwarf_file_open(&info->file, file))
		return;
	info->shared_elf = debug_file_find_shared(img, file);
	if (info->shared_elf && dwarf_file_open(&info->shared, info->shared_elf)) {
		dwarf_file_load_all(&info->shared);
		dwarf_setalt(info->file.dwarf, info->shared.dwarf);
	}
	list_units(info, info->file.dwarf);
	list_units(info, info->shared.dwarf);
	index_ranges(info);
}

void debug_units_close(struct debug_info *info)
{
	vec_free(&info->units);
	vec_free(&info->unit_ranges);
	dwarf_file_close(&info->file);
	dwarf_file_close(&info->shared);
	elf_file_close(info->shared_elf);
	split_files_close(info->split_files);
}

struct debug_unit *debug_unit_at(struct debug_info *info, uint64_t addr)
{
	struct unit_range *range = vec_floor(&info->unit_ranges, start, addr);

	return range && addr < range->end ? range->unit : NULL;
}

static int load_string(Dwarf_Attribute *attribute, void *file)
{
	dwarf_file_load_string(file, dwarf_formstring(attribute));
	return DWARF_CB_OK;
}

Dwarf_Die *debug_unit_die(struct debug_info *info, struct debug_unit *unit)
{
	uint8_t kind;

	if (unit->die.addr)
		return &unit->die;
	dwarf_file_load_entries(&info->file, &unit->head);
	dwarf_file_load_lines(&info->file, &unit->head);
	dwarf_getattrs(&unit->head, load_string, &info->file, 0);
	unit->die = unit->head;
	if (dwarf_cu_info(unit->head.cu, NULL, &kind, NULL, NULL, NULL, NULL, NULL) ||
	    kind != DW_UT_skeleton)
		return &unit->die;
	if (!info->split_files)
		info->split_files = split_files_open(info->img, &info->file);
	split_files_link(info->split_files, &unit->head, &unit->die);
	return &unit->die;
}
