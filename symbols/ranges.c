/* Divides an image's code into ranges, from its symbols and its call frame information. */
#include "symbols/image_private.h"

#include "base/macros.h"
#include "base/map.h"
#include "base/strings.h"

typedef VEC(struct name) name_vec;

static int compare_names(const void *left, const void *right)
{
	const struct name *a = left, *b = right;

	if (a->addr != b->addr)
		return COMPARE(a->addr, b->addr);
	return name_is_better(a, b) ? -1 : name_is_better(b, a);
}

static int compare_ranges(const void *left, const void *right)
{
	const struct code_range *a = left, *b = right;

	/* Of those that start together the first is kept: a PLT, else one with a name. */
	if (a->addr != b->addr)
		return COMPARE(a->addr, b->addr);
	return a->is_plt != b->is_plt ? COMPARE(b->is_plt, a->is_plt)
	                              : COMPARE(!a->symbol, !b->symbol);
}

/* Assembly often leaves out .type, so a bare label may be a function. But a probe on the head of
 * a loop would count wrongly, and one on a table would damage it. */
static bool label_is_function(struct image *img, const struct name *label, uint64_t covered)
{
	const struct frame_entry *frame = image_frame_at(img, label->addr);

	if (label->addr < covered || starts_with(label->text, "__start_"))
		return false;
	return frame ? frame->addr == label->addr : !label->is_local || label->size;
}

static bool repeats(const name_vec *kept, const struct name *name)
{
	for (size_t i = kept->count; i-- && kept->items[i].addr == name->addr;)
		if (!strcmp(kept->items[i].text, name->text))
			return true;
	return false;
}

/* Sorts by address with the best name first, and drops names that several tables repeat. */
static name_vec sort_functions(struct image *img)
{
	name_vec all = {0}, kept = {0};
	uint64_t covered = 0;

	vec_foreach (name, &img->names)
		if (name->kind != NAME_VARIABLE)
			vec_push(&all, *name);
	vec_sort(&all, compare_names);
	vec_foreach (name, &all) {
		bool is_alias = kept.count && vec_last(&kept)->addr == name->addr;

		if (name->kind == NAME_LABEL && !name->is_local)
			vec_push(&img->labels, name->addr);
		if (name->kind == NAME_LABEL && !label_is_function(img, name, covered))
			continue;
		if (is_alias && repeats(&kept, name))
			continue;
		vec_push(&kept, *name);
		covered = MAX_OF(covered, name->addr + name->size);
	}
	vec_free(&all);
	return kept;
}

static uint64_t name_key(const char *text, size_t length, uint32_t unit)
{
	return map_hash(text, length, (uint64_t)unit << 32);
}

/* Indexes functions by name and source file, and under unit 0 by name alone. For that key a global
 * symbol wins, or else one from the last unit, where linkers put the globals that they
 * made local. */
static struct map index_by_name(const name_vec *names)
{
	struct map index = {0};

	vec_foreach (name, names) {
		size_t length = strlen(name->text);
		uint64_t key = name_key(name->text, length, 0);
		const struct name *rival = map_get(&index, key);

		if (!rival || !name->unit || (rival->unit && name->unit > rival->unit))
			map_put(&index, key, name);
		if (name->unit)
			map_put(&index, name_key(name->text, length, name->unit), name);
	}
	return index;
}

static uint64_t find_owner(const name_vec *names, struct map *index, const struct name *part)
{
	size_t stem = name_cold_stem(part->text);

	if (!stem)
		return 0;
	if (!index->count)
		*index = index_by_name(names);
	const struct name *owner = map_get(index, name_key(part->text, stem, part->unit));

	if (!owner)
		owner = map_get(index, name_key(part->text, stem, 0));
	/* The index has only hashes, since copying every name would slow the start. */
	if (!owner || strlen(owner->text) != stem || strncmp(owner->text, part->text, stem) != 0)
		return 0;
	return owner->addr != part->addr ? owner->addr : 0;
}

static void add_named_ranges(struct image *img)
{
	name_vec names = sort_functions(img);
	struct map index = {0};

	vec_reserve(&img->symbols, names.count); /* ranges point into it */
	vec_foreach (name, &names) {
		vec_push(&img->symbols,
		         (struct symbol){name->text, name->addr, name->kind == NAME_IFUNC});
		vec_push(&img->symbol_facts,
		         (struct symbol_facts){name->is_hidden ? 0 : name->unit, name->is_local,
		                               name->is_old_version, name->is_weak,
		                               name->kind == NAME_LABEL});
		if (!img->ranges.count || vec_last(&img->ranges)->addr != name->addr) {
			uint64_t owner =
			        img->is_go && !name->unit ? 0 : find_owner(&names, &index, name);

			vec_push(&img->ranges,
			         (struct code_range){.addr = name->addr,
			                             .symbol = vec_last(&img->symbols),
			                             .owner = owner});
		}
		struct code_range *range = vec_last(&img->ranges);

		range->size = MAX_OF(range->size, name->size);
	}
	map_free(&index);
	vec_free(&names);
}

static void add_plt_ranges(struct image *img)
{
	static const char *const sections[] = {".plt", ".plt.got", ".plt.sec", ".plt.bnd", ".iplt"};
	uint64_t addr, size;

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		if (image_section(img, sections[i], &addr, &size) && size &&
		    image_segment_at(img, addr))
			vec_push(&img->ranges,
			         (struct code_range){.addr = addr, .size = size, .is_plt = true});
}

static void add_unnamed_ranges(struct image *img)
{
	vec_foreach (frame, &img->frames) {
		struct code_range range = {.addr = frame->addr, .size = frame->size};

		if (!image_is_code(img, frame->addr))
			continue;
		if (!img->file->section_count) {
			struct cursor code = image_cursor(img, frame->addr);

			range.is_plt =
			        machine_code_is_plt(code.bytes, MIN_OF(code.size, frame->size));
		}
		vec_push(&img->ranges, range);
	}
}

/* A symbol with no size reaches as far as its frame entry, or else its section. */
static uint64_t guess_size(struct image *img, uint64_t addr)
{
	const struct frame_entry *frame = image_frame_at(img, addr);

	if (frame)
		return frame->addr + frame->size - addr;
	for (size_t i = 0; i < img->file->section_count; i++) {
		const Elf64_Shdr *section = &img->file->sections[i].header;

		if ((section->sh_flags & SHF_EXECINSTR) &&
		    addr - section->sh_addr < section->sh_size)
			return section->sh_addr + section->sh_size - addr;
	}
	return UINT64_MAX;
}

static void remove_overlaps(struct image *img)
{
	uint64_t known_end = 0; /* of the ranges so far, leaving out guessed sizes */
	size_t count = 0;

	vec_foreach (next, &img->ranges) {
		struct code_range range = *next,
		                  *last = count ? &img->ranges.items[count - 1] : NULL;
		bool is_inside = range.addr < known_end;

		if ((last && last->addr == range.addr) || (is_inside && !range.symbol))
			continue;
		if (last)
			last->size = MIN_OF(last->size, range.addr - last->addr);
		/* If this function lies inside another, the rest of the outer one still needs a
		 * range. */
		if (is_inside)
			range.size = MAX_OF(range.size, known_end - range.addr);
		range.size = MIN_OF(range.size, image_available(img, range.addr));
		known_end = range.addr + range.size;
		if (!range.size)
			range.size = MIN_OF(guess_size(img, range.addr),
			                    image_available(img, range.addr));
		img->ranges.items[count++] = range;
	}
	img->ranges.count = count;
}

static void build_ranges(struct image *img)
{
	size_t count;

	image_names(img, &count);
	image_frames(img, &count);
	add_named_ranges(img);
	add_plt_ranges(img);
	add_unnamed_ranges(img);
	vec_sort(&img->ranges, compare_ranges);
	remove_overlaps(img);
}

const struct symbol *image_symbols(struct image *img, size_t *count)
{
	image_need(img, INDEX_RANGES, build_ranges);
	*count = img->symbols.count;
	return img->symbols.items;
}

const uint64_t *image_labels(struct image *img, size_t *count)
{
	image_need(img, INDEX_RANGES, build_ranges);
	*count = img->labels.count;
	return img->labels.items;
}

const struct code_range *image_ranges(struct image *img, size_t *count)
{
	image_need(img, INDEX_RANGES, build_ranges);
	*count = img->ranges.count;
	return img->ranges.items;
}

const struct code_range *image_range_at(struct image *img, uint64_t addr)
{
	image_need(img, INDEX_RANGES, build_ranges);
	const struct code_range *range = vec_floor(&img->ranges, addr, addr);

	return range && addr - range->addr < range->size ? range : NULL;
}
