#include "symbols/parts.h"

#include "base/dict.h"
#include "base/mem.h"
#include "symbols/image_private.h"

struct heads {
	struct part_heads found;
	size_t count;
	bool overflows;
};

static struct dict_key stem_of(const struct symbol *symbol)
{
	return (struct dict_key){symbol->name, strcspn(symbol->name, "."), 0};
}

static bool is_part(const struct symbol *symbol)
{
	return strstr(symbol->name, ".part.");
}

static void add_head(struct heads *heads, uint64_t part, const struct code_range *range)
{
	int64_t offset = range ? (int64_t)(range->addr - part) : 0;

	for (size_t i = 0; i < heads->count; i++)
		if (heads->found.ranges[i].offset == offset)
			return;
	if (!range || heads->count == PART_HEADS_MOST || offset != (int32_t)offset ||
	    range->size > UINT16_MAX) {
		heads->overflows = true;
		return;
	}
	heads->found.ranges[heads->count].offset = (int32_t)offset;
	heads->found.ranges[heads->count++].size = (uint16_t)range->size;
}

/* A jump from a cold range ends a call that began in its owner, so that is a head too. */
static void check_head(struct image *img, const struct symbol *symbol, const address_vec *parts)
{
	const struct code_range *range = image_range_at(img, symbol->addr);
	uint8_t *code = range ? image_copy(img, range->addr, range->size) : NULL;

	for (size_t i = 0; code && i < parts->count; i++) {
		uint64_t part = parts->items[i];

		if (part == range->addr ||
		    !machine_may_branch_to(code, range->size, range->addr, part))
			continue;
		struct heads *heads = map_obtain(&img->part_heads, part, sizeof(*heads));

		add_head(heads, part, range);
		if (range->owner)
			add_head(heads, part, image_range_at(img, range->owner));
	}
	free(code);
}

static void find_all_heads(struct image *img)
{
	struct dict parts = {0}; /* an address_vec for each function's name */

	vec_foreach (symbol, &img->symbols) {
		if (!is_part(symbol) || name_cold_stem(symbol->name))
			continue;
		struct dict_entry *entry = dict_add(&parts, stem_of(symbol));

		entry->value = entry->value ?: mem_zalloc(sizeof(address_vec));
		vec_push((address_vec *)entry->value, symbol->addr);
	}
	vec_foreach (symbol, &img->symbols) {
		const address_vec *own = is_part(symbol) ? NULL : dict_get(&parts, stem_of(symbol));

		if (own)
			check_head(img, symbol, own);
	}
	vec_foreach (entry, &parts.entries)
		vec_free((address_vec *)(*entry)->value);
	dict_free_with_values(&parts);
}

bool part_find_heads(struct image *img, uint64_t part, struct part_heads *out)
{
	size_t count;

	img = image_with_names(img);
	image_symbols(img, &count);
	image_need(img, INDEX_PARTS, find_all_heads);
	const struct heads *heads = map_get(&img->part_heads, part);

	*out = heads ? heads->found : (struct part_heads){0};
	return !heads || !heads->overflows;
}
