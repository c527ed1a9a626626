/* Names an address in a program's variables. */
#include "symbols/dwarf/debug_private.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/buffer.h"
#include "symbols/demangle.h"

/* The names that C and C++ keep for their own libraries: __data, _M_mutex. */
static bool is_reserved(const char *name)
{
	return name[0] == '_' && (name[1] == '_' || isupper((unsigned char)name[1]));
}

static const struct type_member *member_at(const struct type *type, uint64_t offset)
{
	const struct type_member *found = NULL;
	size_t count;
	const struct type_member *members = type_members(type, &count);

	/* An empty base class claims the first byte of the field that follows it. */
	for (size_t i = 0; i < count; i++)
		if (members[i].type && offset >= members[i].offset &&
		    offset - members[i].offset < type_complete(members[i].type)->size &&
		    (!found || (type->kind == TYPE_STRUCT && !*found->name)))
			found = &members[i];
	return found;
}

/* Names the part of type that holds *offset, and returns that part's type; NULL at the end. */
static const struct type *descend(const struct type *type, uint64_t *offset, struct buffer *text)
{
	if (type->kind == TYPE_ARRAY && type->target->size) {
		buffer_printf(text, "[%" PRIu64 "]", *offset / type->target->size);
		*offset %= type->target->size;
		return type->target;
	}
	const struct type_member *member = member_at(type, *offset);

	if (!member || (type->is_of_go && strstr(type->identity, " sync.")))
		return NULL;
	if (is_reserved(member->name)) {
		/* std::array keeps the program's own elements in a reserved field, so enter that
		 * one. */
		if (member->type->kind != TYPE_ARRAY || member->type->target->kind == TYPE_INTEGER)
			return NULL;
	} else if (*member->name) {
		buffer_printf(text, ".%s", member->name);
	}
	*offset -= member->offset;
	return member->type;
}

char *debug_name_data(struct image *img, uint64_t addr)
{
	const struct variable *variable = image_variable_at(img, addr);

	if (!variable)
		return NULL;
	const struct type *type = type_of_variable(img, variable->addr);
	uint64_t offset = addr - variable->addr;
	struct buffer text = {0};
	char *name = demangle_short(variable->name), *dot = strrchr(name, '.');

	if (dot && isdigit((unsigned char)dot[1])) /* gcc numbers a function's static variables */
		*dot = 0;
	buffer_printf(&text, "%s", name);
	free(name);
	for (unsigned depth = 0; type && depth < DEBUG_DEPTH_MAX; depth++)
		type = descend(type, &offset, &text);
	if (offset)
		buffer_printf(&text, "+0x%" PRIx64, offset);
	return buffer_take(&text);
}
