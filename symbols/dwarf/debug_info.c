/* Opens DWARF, and finds functions and lines in it. */
#include "symbols/dwarf/debug_private.h"

#include "base/macros.h"
#include "base/mem.h"

static void destroy(struct debug_info *info)
{
	vec_free_with_items(&info->blocks);
	vec_free(&info->units);
	vec_free(&info->inlined);
	map_free(&info->types);
	map_free(&info->signatures);
	dict_free(&info->named_types);
	dict_free(&info->enumerators);
	map_free(&info->variables);
	dict_free(&info->inlined_origins);
	dwarf_end(info->dwarf);
	elf_end(info->elf);
	pthread_mutex_destroy(&info->lock);
	free(info);
}

static void create(struct image *img)
{
	img->debug_info = mem_zalloc(sizeof(*img->debug_info));
	img->debug_info->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
	img->debug_info->img = img;
	img->free_debug_info = destroy;
}

void *debug_keep(struct debug_info *info, void *block)
{
	vec_push(&info->blocks, block);
	return block;
}

static bool has_dwarf(const struct elf_file *file)
{
	return file &&
	       (elf_file_section(file, ".debug_info") || elf_file_section(file, ".zdebug_info"));
}

bool debug_info_exists(struct image *img)
{
	return has_dwarf(img->file) || has_dwarf(image_debug_file(image_with_names(img)));
}

static int compare_units(const void *left, const void *right)
{
	const struct unit_range *a = left, *b = right;

	return COMPARE(a->start, b->start);
}

/* libdw's own search needs .debug_aranges, which clang does not write. */
static void index_units(struct debug_info *info)
{
	Dwarf_Die unit, split;
	Dwarf_Addr base, start, end;
	uint8_t kind;

	for (Dwarf_CU *cu = NULL;
	     !dwarf_get_units(info->dwarf, cu, &cu, NULL, &kind, &unit, &split);) {
		bool is_split = kind == DW_UT_skeleton && split.addr;

		for (ptrdiff_t at = 0; (at = dwarf_ranges(&unit, at, &base, &start, &end)) > 0;)
			if (start && start < end) /* code that the linker dropped is at 0 */
				vec_push(&info->units,
				         (struct unit_range){start, end, is_split ? split : unit});
	}
	vec_sort(&info->units, compare_units);
}

/* libdw assumes that a section's last string ends with a NUL, so add one where it is missing. By
 * now libdw has decompressed the sections, but holds no pointers into these ones. */
static void end_strings(struct debug_info *info, Dwarf *dwarf)
{
	Elf *elf = dwarf ? dwarf_getelf(dwarf) : NULL;
	size_t names;

	if (!elf || elf_getshdrstrndx(elf, &names))
		return;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const Elf64_Shdr *header = elf64_getshdr(section);
		const char *name = header ? elf_strptr(elf, names, header->sh_name) : NULL;

		if (!name || (!strstr(name, "debug_str") && !strstr(name, "debug_line") &&
		              !strstr(name, "debug_info") && !strstr(name, "debug_types")))
			continue;
		Elf_Data *data = elf_getdata(section, NULL);

		if (data && data->d_buf && data->d_size && ((char *)data->d_buf)[data->d_size - 1])
			data->d_buf = memcpy(debug_keep(info, mem_zalloc(data->d_size + 1)),
			                     data->d_buf, data->d_size);
	}
}

static void open_dwarf(struct debug_info *info)
{
	struct image *img = info->img;
	const struct elf_file *file = has_dwarf(img->file) ? img->file : image_debug_file(img);

	info->is_opened = true;
	if (!has_dwarf(file))
		return;
	info->elf = elf_begin(file->fd, ELF_C_READ, NULL);
	info->dwarf = info->elf ? dwarf_begin_elf(info->elf, DWARF_C_READ, NULL) : NULL;
	if (!info->dwarf)
		return;
	end_strings(info, info->dwarf);
	end_strings(info, dwarf_getalt(info->dwarf));
	index_units(info);
}

struct debug_info *debug_lock(struct image *img)
{
	img = image_with_names(img);
	image_need(img, INDEX_DWARF, create);
	struct debug_info *info = img->debug_info;

	pthread_mutex_lock(&info->lock);
	if (!info->is_opened)
		open_dwarf(info);
	if (info->dwarf)
		return info;
	debug_unlock(info);
	return NULL;
}

void debug_unlock(struct debug_info *info)
{
	pthread_mutex_unlock(&info->lock);
}

uint64_t die_number(Dwarf_Die *die, unsigned attribute, uint64_t otherwise)
{
	Dwarf_Attribute found;
	Dwarf_Word value;

	return dwarf_formudata(dwarf_attr_integrate(die, attribute, &found), &value) ? otherwise
	                                                                             : value;
}

bool die_flag(Dwarf_Die *die, unsigned attribute)
{
	Dwarf_Attribute found;
	bool value;

	return !dwarf_formflag(dwarf_attr_integrate(die, attribute, &found), &value) && value;
}

bool die_reference(Dwarf_Die *die, unsigned attribute, Dwarf_Die *out)
{
	Dwarf_Attribute found;

	return dwarf_formref_die(dwarf_attr_integrate(die, attribute, &found), out) != NULL;
}

const char *die_name(Dwarf_Die *die)
{
	const char *name = dwarf_diename(die);

	return name ? name : "";
}

int die_language(Dwarf_Die *die)
{
	Dwarf_Die unit;

	return dwarf_diecu(die, &unit, NULL, NULL) ? dwarf_srclang(&unit) : -1;
}

const char *die_producer(Dwarf_Die *die)
{
	Dwarf_Attribute found;
	Dwarf_Die unit;

	if (!dwarf_diecu(die, &unit, NULL, NULL))
		return "";
	return dwarf_formstring(dwarf_attr(&unit, DW_AT_producer, &found)) ?: "";
}

static void walk_children(struct debug_info *info, Dwarf_Die *parent, die_visitor *visit,
                          void *context, unsigned depth)
{
	die_foreach_child (child, parent)
		if (visit(info, &child, context) && depth < DEBUG_DEPTH_MAX)
			walk_children(info, &child, visit, context, depth + 1);
}

static void walk_units(struct debug_info *info, Dwarf *dwarf, die_visitor *visit, void *context)
{
	Dwarf_Die unit, split;
	uint8_t kind;

	for (Dwarf_CU *cu = NULL; !dwarf_get_units(dwarf, cu, &cu, NULL, &kind, &unit, &split);)
		walk_children(info, kind == DW_UT_skeleton && split.addr ? &split : &unit, visit,
		              context, 0);
}

void debug_walk(struct debug_info *info, die_visitor *visit, void *context)
{
	Dwarf *shared = dwarf_getalt(info->dwarf); /* what dwz moved out of a package's files */

	walk_units(info, info->dwarf, visit, context);
	if (shared)
		walk_units(info, shared, visit, context);
}

struct function_search {
	uint64_t addr;
	Dwarf_Die *function;
	bool found;
};

static bool check_function(struct debug_info *info, Dwarf_Die *die, void *context)
{
	struct function_search *search = context;

	(void)info;
	if (!search->found && dwarf_tag(die) == DW_TAG_subprogram &&
	    dwarf_haspc(die, search->addr) > 0) {
		*search->function = *die;
		search->found = true;
	}
	return !search->found;
}

static struct unit_range *unit_at(struct debug_info *info, uint64_t addr)
{
	struct unit_range *range = vec_floor(&info->units, start, addr);

	return range && addr < range->end ? range : NULL;
}

void debug_walk_unit_at(struct debug_info *info, uint64_t addr, die_visitor *visit, void *context)
{
	struct unit_range *range = unit_at(info, addr);

	if (range)
		walk_children(info, &range->unit, visit, context, 0);
}

bool debug_function_at(struct debug_info *info, uint64_t addr, Dwarf_Die *function)
{
	struct unit_range *range = unit_at(info, addr);
	struct function_search search = {addr, function, false};

	/* Most functions are at the top level, and searching only that is much quicker. */
	if (range)
		walk_children(info, &range->unit, check_function, &search, DEBUG_DEPTH_MAX);
	if (range && !search.found)
		walk_children(info, &range->unit, check_function, &search, 0);
	return search.found;
}

static bool find_inlined_call(Dwarf_Die *scope, uint64_t addr, Dwarf_Die *call, unsigned depth)
{
	die_foreach_child (child, scope) {
		int tag = dwarf_tag(&child);

		if (tag == DW_TAG_inlined_subroutine && dwarf_haspc(&child, addr) > 0) {
			*call = child;
			return true;
		}
		if (tag == DW_TAG_lexical_block && depth < DEBUG_DEPTH_MAX &&
		    find_inlined_call(&child, addr, call, depth + 1))
			return true;
	}
	return false;
}

static bool line_of_inlined_call(struct debug_info *info, Dwarf_Die *unit, uint64_t addr,
                                 struct source_line *out)
{
	Dwarf_Die function, call;
	Dwarf_Files *files;

	if (!debug_function_at(info, addr, &function) ||
	    !find_inlined_call(&function, addr, &call, 0) || dwarf_getsrcfiles(unit, &files, NULL))
		return false;
	out->file = dwarf_filesrc(files, die_number(&call, DW_AT_call_file, SIZE_MAX), NULL, NULL);
	out->line = (unsigned)die_number(&call, DW_AT_call_line, 0);
	return out->file && out->line;
}

static bool line_in_table(Dwarf_Die *unit, uint64_t addr, struct source_line *out)
{
	Dwarf_Line *line = dwarf_getsrc_die(unit, addr);
	int number;

	if (!line || dwarf_lineno(line, &number) || number <= 0)
		return false;
	*out = (struct source_line){dwarf_linesrc(line, NULL, NULL), (unsigned)number};
	return out->file != NULL;
}

bool debug_line_at(struct image *img, uint64_t addr, struct source_line *out)
{
	struct debug_info *info = debug_lock(img);

	if (!info)
		return false;
	struct unit_range *range = unit_at(info, addr);
	bool found = range && (line_of_inlined_call(info, &range->unit, addr, out) ||
	                       line_in_table(&range->unit, addr, out));

	debug_unlock(info);
	if (!found)
		*out = (struct source_line){0};
	return found;
}
