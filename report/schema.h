/* A schema describes a struct of a report, field by field. Copying, freeing, saving, reading,
 * sorting, merging and subtracting all walk it, so a new field needs only a line in its schema. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "report/report.h"

struct map;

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
	FIELD_STACK,   /* report_stack, saved as [X_]stack, [X_]stack_locations and [X_]frames */
	FIELD_HISTOGRAM,
	FIELD_HEATMAP,
	FIELD_LIST,    /* a VEC of structs that `items` describes */
	FIELD_OBJECT,  /* one such struct, which is saved if any of its fields is set */
	FIELD_DERIVED, /* computed when saving, and read back only by `restore` */
};

/* What merging and subtracting do. */
enum field_rule {
	RULE_KEEP, /* the first value that is known stays; lists are joined */
	RULE_SUM,  /* the values add up; in lists, those of the items that match */
	RULE_MAX,
	RULE_COMMON, /* of two lists of strings, only those that are in both stay */
	RULE_EVENTS, /* lists are joined, and subtracting drops the items seen before */
};

/* Whether a field helps to identify an item of a list. Two items are matched on all their keys if
 * possible, and otherwise on the coarser ones. */
enum field_key {
	KEY_NONE,
	KEY_NAME,    /* the coarsest: must agree to compare two builds */
	KEY_SAME,    /* must also agree to merge */
	KEY_EXACTLY, /* the finest: tells namesakes apart */
};

enum field_presence {
	SAVED_IF_SET,
	SAVED_ALWAYS,
	SAVED_REQUIRED, /* always, and a file without it is refused */
	SAVED_NEVER,    /* a derived field is saved in its place */
};

struct field {
	const char *name; /* in JSON */
	enum field_type type;
	size_t offset;
	enum field_presence presence;
	enum field_rule rule;
	/* For a sum that may fall: the offset of another sum, which has what an interval takes away
	 * beyond 0. Merging sets the two against each other. */
	size_t fall_offset;
	enum field_key key;
	/* For a key: if true, it may differ in a record whose finest keys agree. */
	bool (*may_differ)(const void *record);
	const struct schema *items;
	const char *const *choices;       /* ends in NULL */
	bool (*when)(const void *record); /* if true, the field is saved even when empty */
	bool (*select)(const void *item); /* only these items of the list are saved */
	bool alias;                       /* it saves another selection of a field listed earlier */
	uint64_t (*derive)(const void *record);
	char *(*derive_text)(const void *record);      /* in place of `derive`; from malloc */
	void (*restore)(void *record, uint64_t saved); /* may read the fields before it */
};

struct schema {
	size_t size;
	const struct field *fields;
	size_t field_count;

	/* The rest is optional. */
	int (*compare)(const void *a, const void *b); /* the order in which a list is shown */
	/* For records that need more than the rules; it calls schema_merge_fields(). */
	void (*merge)(const struct schema *schema, void *into, const void *from);
	void (*after_subtract)(void *record, const void *earlier);
	bool folds_repeats; /* the reader merges the items of a list that have the same keys */
	bool drops_idle; /* an interval leaves out the items of a list whose counts are all 0 in it
	                  */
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

/* Like strchr(), these two return a pointer that is not const, whatever they are given. */
static inline void *field_in(const struct field *field, const void *record)
{
	return (char *)record + field->offset;
}

static inline void *list_item(const struct schema *schema, const void *list, size_t index)
{
	return ((const struct list *)list)->items + index * schema->size;
}

/* The name in JSON of the frames that stand beside a FIELD_STACK. */
struct frames_name {
	char text[64];
};

struct frames_name field_frames_name(const struct field *field);

/* Adds a zeroed item to a VEC, and returns it. */
void *list_add(const struct schema *schema, void *list);

void list_trim(const struct schema *schema, void *list); /* frees its spare room */

/* Whether the field holds anything but 0, NULL or nothing. */
bool field_is_set(const struct field *field, const void *record);

/* Both overwrite what is in `copy`. */
void field_copy(const struct field *field, void *copy, const void *record);
void schema_copy(const struct schema *schema, void *copy, const void *record);

void schema_free(const struct schema *schema, void *record); /* leaves it zeroed */

/* Sorts every list in the record, at any depth, whose schema has an order. */
void schema_sort(const struct schema *schema, void *record);

/* Adds each field of `from` to that of `into`, by the field's rule. */
void schema_merge_fields(const struct schema *schema, void *into, const void *from);

void schema_net(uint64_t *rise, uint64_t *fall); /* leaves at most one of them above 0 */

/* For after_subtract: makes a minimum or maximum that of the interval. If it has not changed since
 * `earlier_ns`, it was set before the interval, and is estimated from the interval's histogram. */
void schema_narrow(uint64_t *extreme_ns, uint64_t earlier_ns, const struct histogram *histogram,
                   bool maximum);

/* Merges the list's last item into an earlier one with the same keys, if there is one. `places` is
 * an index of the earlier items: it starts empty, and the caller frees it. */
void list_fold_last(const struct schema *schema, struct list *list, struct map *places);

/* For each item of the VEC `list`, the item of the VEC `others` that it corresponds to, or NULL.
 * They agree at least on the keys up to `least`, and no item of `others` is given twice. The caller
 * frees the array. */
void **schema_match(const struct schema *schema, const void *list, const void *others,
                    enum field_key least);
