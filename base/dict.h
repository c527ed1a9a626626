/* A hash table whose keys are bytes. It copies each key and compares it in full, so two keys with
 * the same hash stay apart. A zeroed dict is empty. It does not own its values, and it never
 * removes an entry. For keys that are numbers, use base/map.h. */
#pragma once
#include <string.h>

#include "base/map.h"
#include "base/vec.h"

/* Some bytes, and a number that tells keys with the same bytes apart. A struct that serves as the
 * bytes must have no padding. */
struct dict_key {
	const void *bytes;
	size_t size;
	uint64_t tag;
};

static inline struct dict_key dict_text(const char *text, uint64_t tag)
{
	return (struct dict_key){text, strlen(text), tag};
}

/* An entry stays at its address until the dict is freed. */
struct dict_entry {
	void *value;
	size_t index; /* in the dict's `entries` */
	struct dict_entry *same_hash;
	uint64_t tag;
	size_t size;
	char bytes[]; /* aligned for a uint64_t, and followed by a NUL */
};

struct dict {
	VEC(struct dict_entry *) entries; /* in the order in which they were added */
	struct map by_hash;
};

struct dict_entry *dict_find(const struct dict *dict, struct dict_key key); /* NULL if absent */

/* Finds the key's entry, or adds one whose value is NULL. */
struct dict_entry *dict_add(struct dict *dict, struct dict_key key);

void *dict_get(const struct dict *dict, struct dict_key key); /* the value, or NULL if absent */
void dict_put(struct dict *dict, struct dict_key key, void *value);

void dict_free(struct dict *dict);
void dict_free_with_values(struct dict *dict); /* for values that need only free() */
