#include "base/dict.h"

#include "base/mem.h"

static struct dict_entry *find_among(struct dict_entry *entry, struct dict_key key)
{
	while (entry && (entry->tag != key.tag || entry->size != key.size ||
	                 (key.size && memcmp(entry->bytes, key.bytes, key.size) != 0)))
		entry = entry->same_hash;
	return entry;
}

struct dict_entry *dict_find(const struct dict *dict, struct dict_key key)
{
	return find_among(map_get(&dict->by_hash, map_hash(key.bytes, key.size, key.tag)), key);
}

struct dict_entry *dict_add(struct dict *dict, struct dict_key key)
{
	uint64_t hash = map_hash(key.bytes, key.size, key.tag);
	struct dict_entry *first = map_get(&dict->by_hash, hash), *entry = find_among(first, key);

	if (entry)
		return entry;
	entry = mem_zalloc(sizeof(*entry) + key.size + 1);
	*entry = (struct dict_entry){NULL, dict->entries.count, first, key.tag, key.size};
	if (key.size)
		memcpy(entry->bytes, key.bytes, key.size);
	map_put(&dict->by_hash, hash, entry);
	vec_push(&dict->entries, entry);
	return entry;
}

void *dict_get(const struct dict *dict, struct dict_key key)
{
	const struct dict_entry *entry = dict_find(dict, key);

	return entry ? entry->value : NULL;
}

void dict_put(struct dict *dict, struct dict_key key, void *value)
{
	dict_add(dict, key)->value = value;
}

void dict_free(struct dict *dict)
{
	vec_free_with_items(&dict->entries);
	map_free(&dict->by_hash);
}

void dict_free_with_values(struct dict *dict)
{
	vec_foreach (entry, &dict->entries)
		free((*entry)->value);
	dict_free(dict);
}
