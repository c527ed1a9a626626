/* The target's DWARF types as D types. A struct's members are read when they are first needed,
 * since through their pointers one struct can reach every type in a program. */
#include "script/types.h"
#include "symbols/type.h"

static struct dtype *opaque_bytes(struct compiler *c, const struct type *type)
{
	return renamed(c, array_of(c, integer_type(c, 1, false), MIN_OF(type->size, OBJECT_LIMIT)),
	               type->name);
}

static struct dtype *import_integer(struct compiler *c, const struct type *type)
{
	if (!type->size || type->size > 8 || type->size & (type->size - 1))
		return opaque_bytes(c, type);
	struct dtype *integer =
	        renamed(c, integer_type(c, (unsigned)type->size, type->is_signed), type->name);
	size_t count = 0;
	const struct type_member *values =
	        type->kind == TYPE_ENUM ? type_members(type, &count) : NULL;

	if (type->kind == TYPE_FLOAT)
		integer->kind = DTYPE_FLOAT;
	integer->is_enum = type->kind == TYPE_ENUM;
	while (count--)
		integer->members = NEW(c, struct dtype_member, .next = integer->members,
		                       .name = values[count].name, .value = values[count].value);
	return integer;
}

static struct dtype *convert_type(struct compiler *c, const struct type *type)
{
	struct dtype *element;

	switch (type->kind) {
	case TYPE_VOID:
		return c->void_type;
	case TYPE_POINTER:
		return pointer_to(c, import_type(c, type->target));
	case TYPE_ARRAY:
		element = import_type(c, type->target);
		complete_type(c, element);
		return array_of(c, element, type->size > OBJECT_LIMIT ? 0 : type->count);
	case TYPE_STRUCT:
	case TYPE_UNION:
		return NEW(c, struct dtype,
		           .kind = type->kind == TYPE_UNION ? DTYPE_UNION : DTYPE_STRUCT,
		           .name = type->name, .alignment = 8, .incomplete = true,
		           .imported = type);
	case TYPE_FUNCTION:
		return NEW(c, struct dtype, .kind = DTYPE_FUNCTION, .name = type->name,
		           .target = c->void_type);
	case TYPE_OTHER:
		return opaque_bytes(c, type);
	default:
		return import_integer(c, type);
	}
}

struct dtype *import_type(struct compiler *c, const struct type *type)
{
	if (!type)
		return c->void_type;
	struct dtype *imported = map_get(&c->imports, (uintptr_t)type);

	if (!imported) {
		descend(c);
		imported = convert_type(c, type);
		map_put(&c->imports, (uintptr_t)type, imported);
		c->depth--;
	}
	return imported;
}

static struct dtype_member *import_member(struct compiler *c, const struct type_member *from)
{
	struct dtype_member *member =
	        NEW(c, struct dtype_member, .name = from->name, .type = import_type(c, from->type),
	            .offset = (uint32_t)from->offset);
	unsigned size = member->type->size;

	complete_type(c, member->type);
	if (!from->bit_size || !is_integer(member->type))
		return member;
	/* Read the aligned integer around a bit-field, unless the struct is packed. */
	unsigned before = member->offset % size;

	if (8 * before + from->bit_offset + from->bit_size > 8 * size) {
		before = 0;
		member->type = integer_type(c, 8, member->type->is_signed);
	}
	member->offset -= before;
	member->bit_offset = (uint8_t)(8 * before + from->bit_offset);
	member->bit_size = (uint8_t)MIN_OF(from->bit_size, 64U - member->bit_offset);
	return member;
}

bool complete_type(struct compiler *c, struct dtype *type)
{
	const struct script_environment *environment = c->environment;

	if (!type->incomplete || !is_record(type))
		return !type->incomplete;
	if (!type->imported && environment && environment->find_type)
		type->imported = environment->find_type(environment->context, type->name);
	if (!type->imported)
		return false;
	const struct type *whole = type_complete(type->imported);
	size_t count;
	const struct type_member *members = type_members(whole, &count);

	if (!whole->size)
		return false;
	descend(c);
	type->incomplete = false;
	type->size = (uint32_t)MIN_OF(whole->size, INT32_MAX);
	while (count--) {
		struct dtype_member *member = import_member(c, &members[count]);

		member->next = type->members;
		type->members = member;
	}
	c->depth--;
	return true;
}
