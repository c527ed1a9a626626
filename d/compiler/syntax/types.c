#include "d/compiler/syntax/types.h"

#include <inttypes.h>

#include "symbols/dwarf/type.h"

#define MEMBER_LIMIT 4096
#define DERIVATION_LIMIT 100

void types_start(struct compiler *c)
{
	static const char *const names[2][4] = {
	        {"unsigned char", "unsigned short", "unsigned int", "unsigned long"},
	        {"char", "short", "int", "long"}};

	for (unsigned is_signed = 0; is_signed < 2; is_signed++)
		for (unsigned i = 0; i < 4; i++)
			c->integers[is_signed][i] = NEW(
			        c, struct dtype, .kind = DTYPE_INTEGER, .name = names[is_signed][i],
			        .size = 1U << i, .alignment = 1U << i, .is_signed = is_signed);
	for (unsigned is_signed = 0; is_signed < 2; is_signed++) {
		c->elastic_integers[is_signed] =
		        renamed(c, integer_type(c, 8, is_signed), names[is_signed][2]);
		c->elastic_integers[is_signed]->is_elastic = true;
	}
	c->void_type = NEW(c, struct dtype, .kind = DTYPE_VOID, .name = "void", .alignment = 1);
	c->string_type = NEW(c, struct dtype, .kind = DTYPE_STRING, .name = "string",
	                     .alignment = 1, .target = integer_type(c, 1, true));
	c->aggregation_type =
	        NEW(c, struct dtype, .kind = DTYPE_AGGREGATION, .name = "aggregation");
	c->aggregating_type =
	        NEW(c, struct dtype, .kind = DTYPE_AGGREGATING, .name = "aggregating function");
}

struct dtype *integer_type(struct compiler *c, unsigned size, bool is_signed)
{
	return c->integers[is_signed][__builtin_ctz(size)];
}

struct dtype *float_type(struct compiler *c, unsigned size)
{
	return NEW(c, struct dtype, .kind = DTYPE_FLOAT, .size = size, .alignment = size,
	           .name = size == 4   ? "float"
	                   : size == 8 ? "double"
	                               : "long double");
}

uint32_t depth_above(struct compiler *c, const struct dtype *target)
{
	if (target->depth == DERIVATION_LIMIT)
		fail(c, "D_SYNTAX", "a type is over the limit of %d pointers and dimensions",
		     DERIVATION_LIMIT);
	return target->depth + 1;
}

struct dtype *pointer_to(struct compiler *c, struct dtype *target)
{
	if (!target->pointer)
		target->pointer =
		        NEW(c, struct dtype, .kind = DTYPE_POINTER, .size = 8, .alignment = 8,
		            .name = lasting_printf(c, "%.200s%s*", target->name,
		                                   target->kind == DTYPE_POINTER ? "" : " "),
		            .target = target, .depth = depth_above(c, target));
	return target->pointer;
}

/* Inside a struct or an array, a string's size can no longer follow the option. */
static struct dtype *with_fixed_size(struct compiler *c, struct dtype *type)
{
	if (type->kind != DTYPE_STRING || type->size)
		return type;
	type = renamed(c, type, type->name);
	type->size = (uint32_t)c->options->strsize;
	return type;
}

struct dtype *array_of(struct compiler *c, struct dtype *element, uint64_t count)
{
	element = with_fixed_size(c, element);
	if (count > INT32_MAX || count * element->size > INT32_MAX)
		fail(c, "D_DECL_ARRBIG", "this array is over the limit of 2 GB");
	return NEW(c, struct dtype, .kind = DTYPE_ARRAY, .size = (uint32_t)count * element->size,
	           .name = lasting_printf(c, "%.200s [%" PRIu64 "]", element->name, count),
	           .alignment = element->alignment, .target = element, .count = (uint32_t)count,
	           .depth = depth_above(c, element));
}

struct dtype *renamed(struct compiler *c, struct dtype *type, const char *name)
{
	struct dtype *copy = lasting_allocate(c, sizeof(*copy));

	*copy = *type;
	copy->name = name;
	copy->pointer = NULL;
	return copy;
}

uint32_t size_of(const struct compiler *c, const struct dtype *type)
{
	return type->kind == DTYPE_STRING && !type->size ? (uint32_t)c->options->strsize
	                                                 : type->size;
}

void add_member(struct compiler *c, struct dtype *record, uint64_t *end_bits, const char *name,
                struct dtype *type, unsigned bit_size)
{
	struct dtype_member **link =
	        record->last_member ? &record->last_member->next : &record->members;
	uint64_t unit = 8 * (uint64_t)MAX_OF(type->alignment, 1);
	uint64_t start = record->kind == DTYPE_UNION ? 0 : *end_bits;

	type = with_fixed_size(c, type);
	if (*name && dict_get(&c->members, dict_text(name, (uintptr_t)record)))
		fail(c, "D_UNKNOWN", "%s already has a member named %s", record->name, name);
	if (record->count++ == MEMBER_LIMIT)
		fail(c, "D_UNKNOWN", "%s is over the limit of %d members", record->name,
		     MEMBER_LIMIT);
	if (!bit_size || start % unit + bit_size > unit)
		start = ALIGN_UP(start, unit);
	*link = NEW(c, struct dtype_member, .name = name, .type = type,
	            .offset = (uint32_t)(ALIGN_DOWN(start, unit) / 8),
	            .bit_offset = (uint8_t)(start % unit), .bit_size = (uint8_t)bit_size);
	record->last_member = *link;
	dict_put(&c->members, dict_text(name, (uintptr_t)record), *link);
	*end_bits = MAX_OF(*end_bits, start + (bit_size ? bit_size : 8 * (uint64_t)type->size));
	if (*end_bits > 8 * (uint64_t)OBJECT_LIMIT)
		fail(c, "D_DECL_ARRBIG", "%s is over the limit of 16 MB", record->name);
	record->alignment = MAX_OF(record->alignment, type->alignment);
	record->size = (uint32_t)ALIGN_UP(ALIGN_UP(*end_bits, 8) / 8, record->alignment);
}

bool find_member(struct compiler *c, struct dtype *record, const char *name,
                 struct dtype_member *out)
{
	const struct dtype_member *own = dict_get(&c->members, dict_text(name, (uintptr_t)record));
	bool found = false;

	if (own) {
		*out = *own;
		return true;
	}
	enter_nesting(c);
	complete_type(c, record);
	for (struct dtype_member *member = record->members; member && !found;
	     member = member->next) {
		count_steps(c, 1);
		if (same(member->name, name)) {
			*out = *member;
			found = true;
		}
	}
	for (struct dtype_member *member = record->members; member && !found;
	     member = member->next) {
		found = !*member->name && is_record(member->type) &&
		        find_member(c, member->type, name, out);
		if (found)
			out->offset += member->offset;
	}
	c->depth--;
	return found;
}

const char *suggest_member(struct compiler *c, const struct dtype *record, const char *name)
{
	struct near_search near = {.wanted = name};

	for (const struct dtype_member *member = record->members; member && !c->is_quiet;
	     member = member->next)
		near_offer(&near, member->name);
	return suggestion(c, &near);
}

static const char *identity_of(const struct dtype *record)
{
	return record->imported ? record->imported->identity : record->name;
}

bool same_type(const struct dtype *a, const struct dtype *b)
{
	while (a != b && a->kind == b->kind && a->target && a->count == b->count) {
		a = a->target;
		b = b->target;
	}
	if (a == b || a->kind != b->kind || a->target)
		return a == b;
	if (is_record(a)) /* each of the target's source files describes a struct anew */
		return (a->imported || b->imported) && same(identity_of(a), identity_of(b));
	if (a->kind == DTYPE_STACK || a->kind == DTYPE_SYMBOL)
		return a->count == b->count;
	return a->size == b->size && a->is_signed == b->is_signed;
}
