/* Opens DWARF, and finds functions and lines in it. */
#include "symbols/dwarf/debug_private.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/mem.h"

static void destroy(struct debug_info *info)
{
	vec_free_with_items(&info->blocks);
	vec_free(&info->inlined);
	map_free(&info->types);
	map_free(&info->signatures);
	dict_free(&info->named_types);
	dict_free(&info->enumerators);
	map_free(&info->variables);
	dict_free(&info->inlined_origins);
	source_index_free(info->source_index);
	debug_units_close(info);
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

bool debug_info_exists(struct image *img)
{
	return dwarf_file_is_in(img->file) ||
	       dwarf_file_is_in(image_debug_file(image_with_names(img)));
}

uint64_t debug_built_unix_ns(const struct image *img)
{
	struct stat facts;

	if (img->is_from_memory || fstat(img->file->fd, &facts))
		return 0;
	return (uint64_t)facts.st_mtim.tv_sec * NS_PER_S + (uint64_t)facts.st_mtim.tv_nsec;
}

struct debug_info *debug_lock_lazily(struct image *img)
{
	img = image_with_names(img);
	image_need(img, INDEX_DWARF, create);
	struct debug_info *info = img->debug_info;

	pthread_mutex_lock(&info->lock);
	if (!info->is_opened)
		debug_units_open(info);
	info->is_opened = true;
	if (info->file.dwarf)
		return info;
	debug_unlock(info);
	return NULL;
}

struct debug_info *debug_lock(struct image *img)
{
	struct debug_info *info = debug_lock_lazily(img);

	if (info && !info->is_loaded) {
		dwarf_file_load_all(&info->file);
		info->is_loaded = true;
	}
	return info;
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

	if (!dwarf_attr_integrate(die, attribute, &found))
		return false;
	/* libdw follows only GNU's form into the file that dwz shares. */
	if (found.form == DW_FORM_ref_sup4)
		found.form = DW_FORM_GNU_ref_alt;
	return dwarf_formref_die(&found, out) != NULL;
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

void debug_walk(struct debug_info *info, die_visitor *visit, void *context)
{
	vec_foreach (unit, &info->units)
		walk_children(info, debug_unit_die(info, unit), visit, context, 0);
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

void debug_walk_unit_at(struct debug_info *info, uint64_t addr, die_visitor *visit, void *context)
{
	struct debug_unit *unit = debug_unit_at(info, addr);

	if (unit)
		walk_children(info, debug_unit_die(info, unit), visit, context, 0);
}

bool debug_function_at(struct debug_info *info, uint64_t addr, Dwarf_Die *function)
{
	struct debug_unit *unit = debug_unit_at(info, addr);
	struct function_search search = {addr, function, false};

	/* Most functions are at the top level, and searching only that is much quicker. */
	if (unit)
		walk_children(info, debug_unit_die(info, unit), check_function, &search,
		              DEBUG_DEPTH_MAX);
	if (unit && !search.found)
		walk_children(info, debug_unit_die(info, unit), check_function, &search, 0);
	return search.found;
}

bool debug_line_at(struct image *img, uint64_t addr, struct source_line *out)
{
	source_frames frames = debug_frames_at(img, addr);

	*out = (struct source_line){0};
	if (frames.count)
		*out = (struct source_line){vec_last(&frames)->file, vec_last(&frames)->line};
	vec_free(&frames);
	return out->file != NULL;
}
