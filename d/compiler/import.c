/* The types and enum constants of the target and the kernel, in D. A struct's members are read when
 * they are first needed, since through their pointers one struct can reach every type in a program.
 */
#include <ctype.h>
#include <inttypes.h>

#include "d/compiler/check.h"
#include "symbols/btf/types.h"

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
		           .name = type->name, .alignment = 1, .incomplete = true,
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
		enter_nesting(c);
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

static struct image *target_image(const struct compiler *c, size_t index)
{
	return c->target && !c->in_prelude ? c->target->image(c->target->context, index) : NULL;
}

bool prefers_target(struct compiler *c)
{
	for (; c->descriptions_seen < c->descriptions.entries.count; c->descriptions_seen++) {
		const struct script_description *description =
		        c->descriptions.entries.items[c->descriptions_seen]->value;
		const char *provider = description->parts[VM_PROVIDER];

		c->names_process |= description->names_target ||
		                    (*provider && isdigit((unsigned char)strchr(provider, 0)[-1]));
	}
	return c->names_process;
}

static bool has_kernel(const struct compiler *c)
{
	return c->options->in_kernel && !c->in_prelude;
}

static const struct type *find_type(struct compiler *c, const char *name)
{
	const char *quote = strchr(name, '`');
	bool is_kernel_first = has_kernel(c) && !prefers_target(c);
	struct image *image;

	if (quote && has_kernel(c))
		return btf_types_named(lasting_text(c, name, (size_t)(quote - name)), quote + 1);
	const struct type *type = is_kernel_first ? btf_types_named("", name) : NULL;

	for (size_t i = 0; !type && (image = target_image(c, i)); i++)
		type = type_named(image, name);
	return !type && has_kernel(c) && !is_kernel_first ? btf_types_named("", name) : type;
}

void scope_tagged(struct compiler *c, struct dtype *type)
{
	const char *tag = strchr(type->name, ' ') + 1, *quote = strchr(tag, '`');

	if (!quote || !c->options->in_kernel)
		return;
	type->imported = btf_types_declared(
	        lasting_text(c, tag, (size_t)(quote - tag)),
	        lasting_printf(c, "%.*s%s", (int)(tag - type->name), type->name, quote + 1));
	type->name = type->imported->name;
}

static bool has_meaning(struct compiler *c, const char *name)
{
	return name_find(c, NAMES_GLOBAL, name) || words_have(c, WORDS_ASSIGNED, name) ||
	       is_builtin(c, name) || starts_type(c, name) || words_have(c, WORDS_KEYWORD, name);
}

void import_typedef(struct compiler *c, const char *name)
{
	const struct type *type = *name && !has_meaning(c, name) ? find_type(c, name) : NULL;

	if (type)
		name_define(c, NAMES_TYPEDEF, NAME_TYPE, name, import_type(c, type))->predefined =
		        true;
}

struct name *define_enumerator(struct compiler *c, const char *name, int64_t value)
{
	struct name *defined = name_define(c, NAMES_GLOBAL, NAME_ENUMERATOR, name,
	                                   integer_type(c, value == (int32_t)value ? 4 : 8, true));

	defined->value = value;
	defined->predefined = true;
	return defined;
}

void import_enumerator(struct compiler *c, const char *name)
{
	enum enumerator_search found = ENUMERATOR_NONE;
	struct image *image;
	int64_t value;

	if (has_meaning(c, name))
		return;
	for (size_t i = 0; found == ENUMERATOR_NONE && (image = target_image(c, i)); i++)
		found = type_enumerator(image, name, &value);
	if (found == ENUMERATOR_NONE && has_kernel(c))
		found = btf_types_enumerator("", name, &value);
	if (found == ENUMERATOR_NONE)
		return;
	if (found == ENUMERATOR_AMBIGUOUS)
		fail(c, "D_IDENT_AMBIG",
		     "%s has different values in several enums; give it one, as in "
		     "inline int %s = %" PRId64 ";",
		     name, name, value);
	define_enumerator(c, name, value);
}

static bool complete_enum(struct compiler *c, struct dtype *type)
{
	const struct dtype *whole = import_type(c, type_complete(type->imported));

	if (!whole->is_enum)
		return false;
	type->size = type->alignment = whole->size;
	type->is_signed = whole->is_signed;
	type->members = whole->members;
	type->incomplete = false;
	return true;
}

static bool complete_record(struct compiler *c, struct dtype *type)
{
	const struct type *whole = type_complete(type->imported);
	size_t count;
	const struct type_member *members = type_members(whole, &count);

	if (!whole->size)
		return false;
	enter_nesting(c);
	type->incomplete = false;
	type->size = (uint32_t)MIN_OF(whole->size, INT32_MAX);
	while (count--) {
		struct dtype_member *member = import_member(c, &members[count]);
		uint32_t alignment = MAX_OF(member->type->alignment, 1);

		member->next = type->members;
		type->members = member;
		if (member->offset % alignment == 0 && type->size % alignment == 0) /* not packed */
			type->alignment = MAX_OF(type->alignment, alignment);
	}
	c->depth--;
	return true;
}

bool complete_type(struct compiler *c, struct dtype *type)
{
	if (!type->incomplete)
		return true;
	const struct name *tag = name_find(c, NAMES_TAG, type->name);
	bool is_being_defined = tag && tag->has_index;

	if (!type->imported && !is_being_defined)
		type->imported = find_type(c, type->name);
	if (!type->imported) {
		c->script->wants_kernel |= !is_being_defined && !target_image(c, 0);
		return false;
	}
	return is_record(type) ? complete_record(c, type) : complete_enum(c, type);
}
