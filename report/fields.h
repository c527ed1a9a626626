/* Shorthand for writing a schema. Define RECORD as the struct that a table describes before the
 * table. Saved reports rely on every field's name: add fields, but never rename one. */
#pragma once
#include "base/macros.h"
#include "report/schema.h"

#define NAMED_FIELD(json, member, kind, ...)                                                       \
	{                                                                                          \
		.name = (json), .type = FIELD_##kind, .offset = offsetof(RECORD, member),          \
		__VA_ARGS__                                                                        \
	}
#define FIELD(member, kind, ...) NAMED_FIELD(#member, member, kind, __VA_ARGS__)
#define DERIVED(json, function, ...)                                                               \
	{                                                                                          \
		.name = (json), .type = FIELD_DERIVED, .derive = (function), __VA_ARGS__           \
	}
#define DERIVED_TEXT(json, function) DERIVED(json, NULL, ALWAYS, .derive_text = (function))
#define SCHEMA(table, ...)                                                                         \
	{                                                                                          \
		.size = sizeof(RECORD), .fields = (table), .field_count = ARRAY_SIZE(table),       \
		__VA_ARGS__                                                                        \
	}
#define ALWAYS .presence = SAVED_ALWAYS
#define REQUIRED .presence = SAVED_REQUIRED
#define NEVER .presence = SAVED_NEVER
#define SUM .rule = RULE_SUM
#define FALLS_TO(member) .fall_offset = offsetof(RECORD, member)
#define MAXIMUM .rule = RULE_MAX
