/* A description of every struct in report/report.h. Copying, freeing, saving, reading, merging and
 * subtracting all walk it, so a new field needs only its line in report_schema.c. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "report/report.h"

enum field_type {
	FIELD_COUNT,   /* uint64_t */
	FIELD_ADDRESS, /* uint64_t, saved in hex */
	FIELD_ID,      /* int */
	FIELD_FLAG,    /* bool */
	FIELD_REAL,    /* double */
	FIELD_CHOICE,  /* an enum, saved as one of `choices` */
	FIELD_STRING,  /* char * */
	FIELD_VALUE,   /* char *, saved as a number if it spells a whole one */
	FIELD_STRINGS, /* report_strings */
	FIELD_IDS,     /* report_ids */
	FIELD_STACK,   /* report_stack, saved as NAME and NAME_locations */
	FIELD_HISTOGRAM,
	FIELD_HEATMAP,
	FIELD_LIST,    /* a VEC of structs that `items` describes */
	FIELD_DERIVED, /* computed when saving, and read back only by `restore` */
};

/* What merging and subtracting do. */
enum field_rule {
	RULE_KEEP, /* a fact, of which the first one known stays; a list is joined */
	RULE_SUM,  /* in a list, item by matching item */
	RULE_MAX,
	RULE_EVENTS, /* a list that is joined; subtracting drops the items seen before */
};

/* How much a field says about which item this is. Items match on the finest key they can. */
enum field_key {
	KEY_NONE,
	KEY_NAME,    /* enough to compare two builds */
	KEY_SAME,    /* enough to merge */
	KEY_EXACTLY, /* tells namesakes apart */
};

enum field_presence {
	SAVED_IF_SET,
	SAVED_ALWAYS,
	SAVED_REQUIRED, /* and a file without it is refused */
	SAVED_NEVER,    /* a derived field stands for it */
};

struct field {
	const char *name; /* in JSON */
	enum field_type type;
	size_t offset;
	enum field_presence presence;
	enum field_rule rule;
	enum field_key key;
	const struct schema *items;
	const char *const *choices;       /* ends in NULL */
	bool (*when)(const void *record); /* if set, saves the field, even if 0, whenever true */
	bool (*select)(const void *item); /* if set, saves only these items of a list */
	bool alias;                       /* another view of a field already listed */
	uint64_t (*derive)(const void *record);
	void (*restore)(void *record, uint64_t saved); /* given the fields listed before it */
};

struct schema {
	size_t size;
	const struct field *fields;
	size_t field_count;

	/* The rest is optional. */
	int (*compare)(const void *a, const void *b); /* the order in which a list is shown */
	/* Merges records that need more than their fields' rules. It calls schema_merge_fields().
	 */
	void (*merge)(const struct schema *schema, void *into, const void *from);
	void (*after_subtract)(void *record, const void *earlier);
	bool folds_repeats; /* the reader merges the items of a list that have the same keys */
};

/* Any VEC, seen without its item type. */
struct __attribute__((may_alias)) list {
	char *items;
	size_t count, capacity;
};

extern const struct schema report_schema, report_run_schema;

#define schema_foreach(field, schema)                                                              \
	for (const struct field *field = (schema)->fields;                                         \
	     field < (schema)->fields + (schema)->field_count; field++)

/* Like strchr(), these leave const to the caller. */
static inline void *field_in(const struct field *field, const void *record)
{
	return (char *)record + field->offset;
}

static inline void *list_item(const struct schema *schema, const void *list, size_t index)
{
	return ((const struct list *)list)->items + index * schema->size;
}

/* Adds a zeroed item to a VEC, and returns it. */
void *list_add(const struct schema *schema, void *list);

void list_trim(const struct schema *schema, void *list); /* frees its spare room */

/* Whether the field holds anything but 0, NULL or nothing. */
bool field_is_set(const struct field *field, const void *record);

/* Both overwrite what is in `copy`. */
void field_copy(const struct field *field, void *copy, const void *record);
void schema_copy(const struct schema *schema, void *copy, const void *record);

void schema_free(const struct schema *schema, void *record); /* and zeroes it */

/* Sorts every list in the record, at any depth, whose schema has an order. */
void schema_sort(const struct schema *schema, void *record);

/* Adds each field of `from` to that of `into`, by the field's rule. */
void schema_merge_fields(const struct schema *schema, void *into, const void *from);

/* For after_subtract: makes a minimum or maximum that of the interval. If it has not changed since
 * `earlier_ns`, it was set before the interval, and is estimated from the interval's histogram. */
void schema_narrow(uint64_t *extreme_ns, uint64_t earlier_ns, const struct histogram *histogram,
                   bool maximum);

/* Equal for records that agree on the keys up to `finest`. */
uint64_t schema_hash_keys(const struct schema *schema, const void *record, enum field_key finest);

/* For each item of the VEC `list`, the item of the VEC `others` that it corresponds to, or NULL.
 * They agree at least on the keys up to `least`, and no item of `others` is given twice. The caller
 * frees the array. */
void **schema_match(const struct schema *schema, const void *list, const void *others,
                    enum field_key least);
