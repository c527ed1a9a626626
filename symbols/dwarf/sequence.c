#include "symbols/dwarf/sequence.h"

#include "base/macros.h"
#include "base/strings.h"
#include "symbols/dwarf/debug_private.h"

enum {
	WORD = sizeof(uint64_t),
	DEEPEST_MEMBER = 8, /* Rust's String has its pointer six structs down */
};

/* Structs that have the pointer and the length among their own members. */
static const struct {
	const char *prefix, *pointer, *length;
	bool is_text;
} pairs[] = {
        {"basic_string_view<char,", "_M_str", "_M_len", true},
        {"basic_string_view<char,", "__data", "__size", true},
        {"basic_string_view<char,", "__data_", "__size_", true},
        {"&str", "data_ptr", "length", true},
        {"&mut str", "data_ptr", "length", true},
        {"alloc::boxed::Box<str", "data_ptr", "length", true},
        {"&[", "data_ptr", "length", false},
        {"&mut [", "data_ptr", "length", false},
        {"string", "str", "len", true},
        {"[]", "array", "len", false},
};

/* Each library puts its string in a namespace that names the layout. */
static const struct {
	const char *scope;
	struct sequence layout;
} library_strings[] = {
        {"__cxx11", {SEQUENCE_COUNTED, 0, WORD, 4UL * WORD, NULL}},
        {"std", {SEQUENCE_TERMINATED, 0, 0, WORD, NULL}}, /* libstdc++'s older ABI */
        {"__1", {SEQUENCE_PACKED, 2UL * WORD, WORD, 3UL * WORD, NULL}},
};

static const struct type_member *member_named(const struct type *type, const char *name)
{
	size_t count;
	const struct type_member *members = type_members(type, &count);

	for (size_t i = 0; i < count; i++)
		if (members[i].type && !strcmp(members[i].name, name))
			return &members[i];
	return NULL;
}

static struct sequence pair_of(const struct type *type, const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		if (!starts_with(name, pairs[i].prefix))
			continue;
		const struct type_member *pointer = member_named(type, pairs[i].pointer);
		const struct type_member *length = member_named(type, pairs[i].length);

		if (pointer && length && pointer->type->kind == TYPE_POINTER &&
		    length->type->size == WORD)
			return (struct sequence){SEQUENCE_COUNTED, pointer->offset, length->offset,
			                         type_complete(type)->size,
			                         pairs[i].is_text ? NULL : pointer->type->target};
	}
	return (struct sequence){0};
}

/* Follows the first member of each struct until it comes to a pointer. */
static bool find_leading_pointer(const struct type *type, uint64_t *offset)
{
	for (unsigned depth = 0; depth < DEEPEST_MEMBER && type->kind == TYPE_STRUCT; depth++) {
		size_t count;
		const struct type_member *first = type_members(type, &count);

		if (!count || !first->type)
			return false;
		*offset += first->offset;
		type = first->type;
	}
	return type->kind == TYPE_POINTER;
}

static struct sequence rust_string(const struct type *type)
{
	const struct type_member *vector = member_named(type, "vec");
	const struct type_member *length = vector ? member_named(vector->type, "len") : NULL;
	uint64_t pointer_at = 0;

	if (!length || !find_leading_pointer(type, &pointer_at))
		return (struct sequence){0};
	return (struct sequence){SEQUENCE_COUNTED, pointer_at, vector->offset + length->offset,
	                         type->size, NULL};
}

/* It goes by the namespace alone, since clang's DWARF only declares the class. */
static struct sequence cxx_string(const struct type *type)
{
	struct sequence found = {0};
	Dwarf_Die *scopes = NULL;
	int count = dwarf_getscopes_die(type_die(type), &scopes);

	for (size_t i = 0; count > 1 && i < ARRAY_SIZE(library_strings); i++)
		if (!strcmp(die_name(&scopes[1]), library_strings[i].scope))
			found = library_strings[i].layout;
	free(scopes);
	return !type->size || type->size == found.size ? found : (struct sequence){0};
}

static struct sequence recognise(const struct type *type)
{
	Dwarf_Die *die = type_die(type);
	const char *name = die_name(die);

	if (dwarf_tag(die) == DW_TAG_string_type)
		return (struct sequence){.kind = SEQUENCE_FIXED, .size = type->size};
	if (type->kind != TYPE_STRUCT)
		return (struct sequence){0};
	/* Another allocator may have members, which would come first. */
	if (starts_with(name, "basic_string<char,") && strstr(name, "::allocator<char>"))
		return cxx_string(type);
	if (die_language(die) == DW_LANG_Rust && !strcmp(name, "String"))
		return rust_string(type);
	/* A C program's own `struct string` may count in any way. */
	if (die_language(die) == DW_LANG_Rust || die_language(die) == DW_LANG_Go ||
	    starts_with(name, "basic_string_view<"))
		return pair_of(type, name);
	return (struct sequence){0};
}

struct sequence sequence_of(const struct type *type)
{
	if (type->kind == TYPE_POINTER && type->target->is_char)
		return (struct sequence){.kind = SEQUENCE_TERMINATED, .size = WORD};
	if (type->kind == TYPE_ARRAY && type->target->is_char && type->size)
		return (struct sequence){.kind = SEQUENCE_PADDED, .size = type->size};
	if (type->kind != TYPE_STRUCT && type->kind != TYPE_OTHER)
		return (struct sequence){0};
	struct debug_type *inside = (struct debug_type *)type;
	struct debug_info *info = debug_lock(inside->info->img);

	if (!inside->has_sequence)
		inside->sequence = recognise(type);
	inside->has_sequence = true;
	debug_unlock(info);
	return inside->sequence;
}
