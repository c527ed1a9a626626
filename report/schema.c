#include "report/schema.h"

#include <stdio.h>
#include <string.h>

#include "base/map.h"
#include "base/mem.h"

struct frames_name field_frames_name(const struct field *field)
{
	struct frames_name name;

	snprintf(name.text, sizeof(name.text), "%.*sframes",
	         (int)(strlen(field->name) - strlen("stack")), field->name);
	return name;
}

void *list_add(const struct schema *schema, void *list)
{
	struct list *vec = list;

	vec->items = vec_grow(vec->items, &vec->capacity, vec->count + 1, schema->size);
	return memset(list_item(schema, vec, vec->count++), 0, schema->size);
}

void list_trim(const struct schema *schema, void *list)
{
	struct list *vec = list;

	if (vec->count < vec->capacity)
		vec->items = mem_resize(vec->items, vec->capacity = vec->count, schema->size);
}

/* The size of a field that owns no memory, or 0. */
static size_t scalar_size(enum field_type type)
{
	switch (type) {
	case FIELD_COUNT:
	case FIELD_ADDRESS:
		return sizeof(uint64_t);
	case FIELD_ID:
	case FIELD_CHOICE:
		return sizeof(int);
	case FIELD_FLAG:
		return sizeof(bool);
	case FIELD_REAL:
		return sizeof(double);
	default:
		return 0;
	}
}

static bool record_is_set(const struct schema *schema, const void *record)
{
	schema_foreach (field, schema)
		if (field_is_set(field, record))
			return true;
	return false;
}

bool field_is_set(const struct field *field, const void *record)
{
	static const uint64_t zero;
	const void *value = field_in(field, record);

	switch (field->type) {
	case FIELD_STRING:
	case FIELD_VALUE:
		return *(char *const *)value;
	case FIELD_STRINGS:
	case FIELD_IDS:
	case FIELD_LIST:
		return ((const struct list *)value)->count;
	case FIELD_STACK:
		return ((const report_stack *)value)->count;
	case FIELD_HISTOGRAM:
		return ((const struct histogram *)value)->count;
	case FIELD_HEATMAP:
		return ((const struct heatmap *)value)->cells.count;
	case FIELD_OBJECT:
		return record_is_set(field->items, value);
	case FIELD_DERIVED:
		return field->derive && field->derive(record);
	default:
		return memcmp(value, &zero, scalar_size(field->type)) != 0;
	}
}

void field_copy(const struct field *field, void *copy, const void *record)
{
	const void *from = field_in(field, record);
	void *to = field_in(field, copy);

	switch (field->type) {
	case FIELD_STRING:
	case FIELD_VALUE:
		*(char **)to = *(char *const *)from ? mem_strdup(*(char *const *)from) : NULL;
		break;
	case FIELD_STRINGS:
		*(report_strings *)to = (report_strings){0};
		vec_foreach (text, (const report_strings *)from)
			vec_push((report_strings *)to, mem_strdup(*text));
		break;
	case FIELD_IDS:
		*(report_ids *)to = (report_ids){0};
		vec_foreach (id, (const report_ids *)from)
			vec_push((report_ids *)to, *id);
		break;
	case FIELD_STACK:
		*(report_stack *)to = report_stack_copy(from);
		break;
	case FIELD_HISTOGRAM:
		histogram_merge(memset(to, 0, sizeof(struct histogram)), from);
		break;
	case FIELD_HEATMAP:
		heatmap_merge(memset(to, 0, sizeof(struct heatmap)), from);
		break;
	case FIELD_LIST:
		*(struct list *)to = (struct list){0};
		for (size_t i = 0; i < ((const struct list *)from)->count; i++)
			schema_copy(field->items, list_add(field->items, to),
			            list_item(field->items, from, i));
		break;
	case FIELD_OBJECT:
		schema_copy(field->items, to, from);
		break;
	default:
		memcpy(to, from, scalar_size(field->type));
	}
}

void schema_copy(const struct schema *schema, void *copy, const void *record)
{
	memcpy(copy, record, schema->size);
	schema_foreach (field, schema)
		if (!field->alias)
			field_copy(field, copy, record);
}

static void field_free(const struct field *field, void *value)
{
	switch (field->type) {
	case FIELD_STRING:
	case FIELD_VALUE:
		free(*(char **)value);
		break;
	case FIELD_STRINGS:
		vec_free_with_items((report_strings *)value);
		break;
	case FIELD_IDS:
		vec_free((report_ids *)value);
		break;
	case FIELD_STACK:
		report_stack_free(value);
		break;
	case FIELD_HISTOGRAM:
		histogram_free(value);
		break;
	case FIELD_HEATMAP:
		heatmap_free(value);
		break;
	case FIELD_LIST:
		for (size_t i = 0; i < ((struct list *)value)->count; i++)
			schema_free(field->items, list_item(field->items, value, i));
		vec_free((struct list *)value);
		break;
	case FIELD_OBJECT:
		schema_free(field->items, value);
		break;
	default:
		break;
	}
}

void schema_free(const struct schema *schema, void *record)
{
	schema_foreach (field, schema)
		if (!field->alias)
			field_free(field, field_in(field, record));
	memset(record, 0, schema->size);
}

void schema_sort(const struct schema *schema, void *record)
{
	schema_foreach (field, schema) {
		if (field->type == FIELD_OBJECT)
			schema_sort(field->items, field_in(field, record));
		if (field->type != FIELD_LIST || field->alias)
			continue;

		struct list *list = field_in(field, record);

		for (size_t i = 0; i < list->count; i++)
			schema_sort(field->items, list_item(field->items, list, i));
		if (field->items->compare && list->count)
			qsort(list->items, list->count, field->items->size, field->items->compare);
	}
}

static uint64_t hash_string(const char *text, uint64_t seed)
{
	text = text ? text : "";
	return map_hash(text, strlen(text) + 1, seed);
}

static bool is_key(const struct field *field, const void *record, enum field_key finest)
{
	if (finest == KEY_EXACTLY && field->may_differ && field->may_differ(record))
		return false;
	return field->key != KEY_NONE && field->key <= finest;
}

static uint64_t hash_keys(const struct schema *schema, const void *record, enum field_key finest)
{
	uint64_t hash = 0;

	schema_foreach (field, schema) {
		const void *value = field_in(field, record);

		if (!is_key(field, record, finest))
			continue;
		if (field->type == FIELD_STRING) {
			hash = hash_string(*(char *const *)value, hash);
		} else if (field->type == FIELD_STACK) {
			hash = report_stack_hash(value, hash);
		} else {
			hash = map_hash(value, scalar_size(field->type), hash);
		}
	}
	return hash;
}

static bool same_value(enum field_type type, const void *a, const void *b)
{
	if (type == FIELD_STRING)
		return !report_compare_text(*(char *const *)a, *(char *const *)b);
	return type == FIELD_STACK ? !report_compare_stacks(a, b)
	                           : !memcmp(a, b, scalar_size(type));
}

static bool same_keys(const struct schema *schema, const void *a, const void *b,
                      enum field_key finest)
{
	schema_foreach (field, schema)
		if ((is_key(field, a, finest) || is_key(field, b, finest)) &&
		    !same_value(field->type, field_in(field, a), field_in(field, b)))
			return false;
	return true;
}

/* Finds a record's keys in `places`, which maps slots to indexes in `list`, plus one. Returns their
 * slot, or the free one that they would take. A slot is the keys' hash, or the next free number.
 * The keys are not copied, as base/dict.h would do: that takes a third more memory for a large
 * profile. */
static uint64_t find_slot(const struct schema *schema, const struct map *places, const void *list,
                          const void *record, enum field_key finest)
{
	for (uint64_t slot = hash_keys(schema, record, finest);; slot++) {
		size_t place = (uintptr_t)map_get(places, slot);

		if (!place || same_keys(schema, list_item(schema, list, place - 1), record, finest))
			return slot;
	}
}

void list_fold_last(const struct schema *schema, struct list *list, struct map *places)
{
	void *last = list_item(schema, list, list->count - 1);
	uint64_t slot = find_slot(schema, places, list, last, KEY_EXACTLY);
	size_t place = (uintptr_t)map_get(places, slot);

	if (!place) {
		map_put(places, slot, (void *)(uintptr_t)list->count);
		return;
	}
	schema_merge_fields(schema, list_item(schema, list, place - 1), last);
	schema_free(schema, last);
	list->count--;
}

/* What is known of an item that may be matched. */
struct candidate {
	bool is_taken;
	size_t next; /* the index, plus one, of the next item with the same keys; or 0 */
};

static void match_on(const struct schema *schema, const struct list *list,
                     const struct list *others, void **matches, struct candidate *candidates,
                     enum field_key finest)
{
	struct map places = {0};

	for (size_t i = others->count; i--;) {
		if (candidates[i].is_taken)
			continue;

		uint64_t slot =
		        find_slot(schema, &places, others, list_item(schema, others, i), finest);

		candidates[i].next = (uintptr_t)map_get(&places, slot);
		map_put(&places, slot, (void *)(uintptr_t)(i + 1));
	}
	for (size_t i = 0; i < list->count && places.count; i++) {
		if (matches[i])
			continue;

		uint64_t slot =
		        find_slot(schema, &places, others, list_item(schema, list, i), finest);
		size_t place = (uintptr_t)map_get(&places, slot);

		if (!place || candidates[place - 1].is_taken)
			continue;
		matches[i] = list_item(schema, others, place - 1);
		candidates[place - 1].is_taken = true;
		/* The last of a chain keeps its slot, so that the slots after it are still found.
		 */
		if (candidates[place - 1].next)
			map_put(&places, slot, (void *)(uintptr_t)candidates[place - 1].next);
	}
	map_free(&places);
}

void **schema_match(const struct schema *schema, const void *list, const void *others,
                    enum field_key least)
{
	size_t count = ((const struct list *)others)->count;
	struct candidate *candidates = mem_array(count, sizeof(*candidates));
	void **matches = mem_array(((const struct list *)list)->count, sizeof(*matches));

	for (enum field_key finest = KEY_EXACTLY; finest >= least && finest != KEY_NONE; finest--)
		match_on(schema, list, others, matches, candidates, finest);
	free(candidates);
	return matches;
}
