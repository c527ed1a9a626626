/* Turns DWARF's entries into types. A struct's members wait until they are asked for, which ends
 * the cycles that pointers make. */
#include "symbols/dwarf/debug_private.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"

#define NO_TAG "{...}"

struct enumerator {
	int64_t value;
	bool is_ambiguous;
};

static const struct debug_type void_type = {.type = {.kind = TYPE_VOID, .name = "void"}};

static const struct type *convert(struct debug_info *info, Dwarf_Die *die, unsigned depth);

static struct debug_type *inside(const struct type *type)
{
	return (struct debug_type *)type;
}

static const struct type *convert_target(struct debug_info *info, Dwarf_Die *die, unsigned depth)
{
	Dwarf_Die target;

	if (depth >= DEBUG_DEPTH_MAX || !die_reference(die, DW_AT_type, &target))
		return &void_type.type;
	return convert(info, &target, depth + 1);
}

const struct type *debug_void_type(void)
{
	return &void_type.type;
}

const struct type *debug_type_of(struct debug_info *info, Dwarf_Die *die)
{
	return convert_target(info, die, 0);
}

static bool is_c(Dwarf_Die *die)
{
	int language = die_language(die);

	return language != DW_LANG_Rust && language != DW_LANG_Go &&
	       language != DW_LANG_C_plus_plus && language != DW_LANG_C_plus_plus_11 &&
	       language != DW_LANG_C_plus_plus_14;
}

static const char *keyword_of(int tag)
{
	return tag == DW_TAG_union_type         ? "union"
	       : tag == DW_TAG_enumeration_type ? "enum"
	                                        : "struct";
}

static void name_tagged(struct debug_type *made)
{
	const char *name = die_name(&made->die);
	const char *spelled =
	        debug_keep(made->info, mem_printf("%s %s", keyword_of(dwarf_tag(&made->die)),
	                                          *name ? name : NO_TAG));

	made->type.identity = spelled;
	made->type.is_of_c = is_c(&made->die);
	made->type.is_of_go = die_language(&made->die) == DW_LANG_Go;
	made->type.name = !*name || is_c(&made->die) ? spelled : name;
}

/* False for the 16-bit formats, and for the 128-bit one that is as large as a long double. */
static bool is_standard_float(const struct type *type)
{
	return type->size >= sizeof(float) && !strstr(type->name, "128");
}

/* False for a complex integer, which has a vendor's encoding, and for one with unused bits. */
static bool is_plain_integer(const struct type *type, uint64_t encoding)
{
	return encoding != DW_ATE_float && encoding != DW_ATE_complex_float &&
	       encoding != DW_ATE_decimal_float && encoding < DW_ATE_lo_user &&
	       !strstr(type->name, "_BitInt") && !strstr(type->name, "_ExtInt");
}

static void convert_base(struct debug_type *made)
{
	uint64_t encoding = die_number(&made->die, DW_AT_encoding, 0);

	if (encoding == DW_ATE_boolean)
		made->type.kind = TYPE_BOOL;
	else if (encoding == DW_ATE_float && is_standard_float(&made->type))
		made->type.kind = TYPE_FLOAT;
	else if (is_plain_integer(&made->type, encoding))
		made->type.kind = TYPE_INTEGER;
	made->type.is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
	made->type.is_char = made->type.size == 1 && !strcmp(made->type.name, "char");
}

static void convert_pointer(struct debug_type *made, const char *sign, unsigned depth)
{
	const struct type *target = convert_target(made->info, &made->die, depth);

	made->type.kind = TYPE_POINTER;
	made->type.size = sizeof(uint64_t);
	made->type.target = target;
	made->type.is_reference = *sign == '&' || *made->type.name == '&';
	if (!*made->type.name)
		made->type.name = debug_keep(
		        made->info,
		        mem_printf("%s%s%s", target->name,
		                   target->kind == TYPE_POINTER && strchr(target->name, '*') ? ""
		                                                                             : " ",
		                   sign));
}

static const struct type *array_of(struct debug_info *info, const struct type *element,
                                   uint64_t count)
{
	struct debug_type *made = debug_keep(info, mem_zalloc(sizeof(*made)));
	int stem = (int)strcspn(element->name, "[");

	made->info = info;
	made->type = (struct type){.kind = TYPE_ARRAY,
	                           .size = element->size * count,
	                           .is_volatile = element->is_volatile,
	                           .target = element,
	                           .count = count};
	made->type.name = debug_keep(info, mem_printf("%.*s[%.0" PRIu64 "]%s", stem, element->name,
	                                              count, element->name + stem));
	return &made->type;
}

static void convert_array(struct debug_type *made, unsigned depth)
{
	const struct type *type = convert_target(made->info, &made->die, depth);
	uint64_t counts[8];
	size_t dimensions = 0;

	die_foreach_child (range, &made->die)
		if (dwarf_tag(&range) == DW_TAG_subrange_type && dimensions < ARRAY_SIZE(counts))
			counts[dimensions++] =
			        die_number(&range, DW_AT_count,
			                   die_number(&range, DW_AT_upper_bound, UINT64_MAX) + 1);
	if (!dimensions)
		counts[dimensions++] = 0;
	while (dimensions)
		type = array_of(made->info, type, counts[--dimensions]);
	made->type = *type;
	if (die_flag(&made->die, DW_AT_GNU_vector))
		made->type.kind = TYPE_OTHER;
}

/* Converts a qualified type, or a typedef if no qualifier is given. */
static void convert_alias(struct debug_type *made, const char *qualifier, unsigned depth)
{
	const struct type *base = convert_target(made->info, &made->die, depth);
	const char *name = made->type.name;

	made->type = *base;
	made->die = inside(base)->die;
	if (!qualifier && base->identity && strstr(base->identity, NO_TAG))
		made->type.identity = name;
	if (!qualifier)
		made->type.name = name;
	else if (*qualifier && base->kind != TYPE_POINTER && base->kind != TYPE_ARRAY)
		made->type.name =
		        debug_keep(made->info, mem_printf("%s %s", qualifier, base->name));
}

static void convert_by_tag(struct debug_type *made, unsigned depth)
{
	int tag = dwarf_tag(&made->die);

	switch (tag) {
	case DW_TAG_base_type:
		convert_base(made);
		break;
	case DW_TAG_pointer_type:
	case DW_TAG_unspecified_type: /* nullptr_t */
		convert_pointer(made, "*", depth);
		break;
	case DW_TAG_reference_type:
	case DW_TAG_rvalue_reference_type:
		convert_pointer(made, tag == DW_TAG_reference_type ? "&" : "&&", depth);
		break;
	case DW_TAG_ptr_to_member_type: /* to a function, it also has an offset for `this` */
		made->type.size =
		        convert_target(made->info, &made->die, depth)->kind == TYPE_FUNCTION
		                ? 2 * sizeof(uint64_t)
		                : sizeof(uint64_t);
		made->type.name = "member pointer";
		break;
	case DW_TAG_array_type:
		convert_array(made, depth);
		break;
	case DW_TAG_enumeration_type:
		made->type.kind = TYPE_ENUM;
		made->type.is_signed = convert_target(made->info, &made->die, depth)->is_signed;
		name_tagged(made);
		break;
	case DW_TAG_structure_type:
	case DW_TAG_class_type:
	case DW_TAG_union_type:
		made->type.kind = tag == DW_TAG_union_type ? TYPE_UNION : TYPE_STRUCT;
		name_tagged(made);
		break;
	case DW_TAG_subroutine_type:
		made->type = (struct type){.kind = TYPE_FUNCTION, .name = "function"};
		break;
	case DW_TAG_typedef:
		convert_alias(made, NULL, depth);
		break;
	case DW_TAG_const_type:
	case DW_TAG_volatile_type:
	case DW_TAG_restrict_type:
	case DW_TAG_atomic_type:
		convert_alias(made, tag == DW_TAG_const_type ? "const" : "", depth);
		made->type.is_volatile |= tag == DW_TAG_volatile_type;
		break;
	case DW_TAG_string_type:
		made->type.name = "character";
		break;
	default:
		break;
	}
}

static const struct type *convert(struct debug_info *info, Dwarf_Die *die, unsigned depth)
{
	struct debug_type *made = map_get(&info->types, (uintptr_t)die->addr);

	if (made)
		return &made->type;
	made = debug_keep(info, mem_zalloc(sizeof(*made)));
	made->info = info;
	if (!die_reference(die, DW_AT_signature, &made->die)) /* it may be in a type unit */
		made->die = *die;
	made->type = (struct type){.kind = TYPE_OTHER,
	                           .name = die_name(&made->die),
	                           .size = die_number(&made->die, DW_AT_byte_size, 0)};
	convert_by_tag(made, depth);
	map_put(&info->types, (uintptr_t)die->addr, made);
	return &made->type;
}

/* The keywords differ in their first letters. */
static struct dict_key name_key(const char *keyword, const char *name)
{
	return dict_text(name, (unsigned char)*keyword);
}

static void remember_type(struct debug_info *info, const char *keyword, Dwarf_Die *die)
{
	struct dict_entry *entry = dict_add(&info->named_types, name_key(keyword, die_name(die)));

	entry->value = entry->value ?: debug_keep(info, mem_dup(die, sizeof(*die)));
}

bool die_variable_address(Dwarf_Die *die, uint64_t *addr, bool *is_thread_local)
{
	Dwarf_Attribute location, indexed;
	Dwarf_Op *steps;
	size_t count;

	if (!die_location(die, &location) || dwarf_getlocation(&location, &steps, &count) || !count)
		return false;
	*is_thread_local = count == 2 && (steps[1].atom == DW_OP_form_tls_address ||
	                                  steps[1].atom == DW_OP_GNU_push_tls_address);
	*addr = steps->number;
	if (*is_thread_local)
		return steps->atom == DW_OP_const4u || steps->atom == DW_OP_const8u;
	return count == 1 &&
	       (steps->atom == DW_OP_addr || (steps->atom == DW_OP_addrx &&
	                                      !dwarf_getlocation_attr(&location, steps, &indexed) &&
	                                      !dwarf_formaddr(&indexed, addr)));
}

static void remember_variable(struct debug_info *info, Dwarf_Die *die)
{
	bool is_thread_local;
	uint64_t addr;

	if (die_variable_address(die, &addr, &is_thread_local) && !is_thread_local &&
	    !map_get(&info->variables, addr))
		map_put(&info->variables, addr, debug_keep(info, mem_dup(die, sizeof(*die))));
}

static void remember_enumerator(struct debug_info *info, Dwarf_Die *die)
{
	struct dict_key key = dict_text(die_name(die), 0);
	struct enumerator *known = dict_get(&info->enumerators, key);
	struct enumerator found = {(int64_t)die_number(die, DW_AT_const_value, 0), false};

	if (known)
		known->is_ambiguous |= known->value != found.value;
	else
		dict_put(&info->enumerators, key, debug_keep(info, mem_dup(&found, sizeof(found))));
}

static bool remember_definition(struct debug_info *info, Dwarf_Die *die, void *context)
{
	int tag = dwarf_tag(die);

	(void)context;
	if (tag == DW_TAG_variable)
		remember_variable(info, die);
	else if (tag == DW_TAG_enumerator)
		remember_enumerator(info, die);
	else if (tag == DW_TAG_typedef || tag == DW_TAG_base_type)
		remember_type(info, "", die);
	else if ((tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
	          tag == DW_TAG_union_type || tag == DW_TAG_enumeration_type) &&
	         *die_name(die) && !dwarf_hasattr(die, DW_AT_declaration))
		remember_type(info, keyword_of(tag), die);
	return tag != DW_TAG_inlined_subroutine;
}

static struct debug_info *lock_definitions(struct image *img)
{
	struct debug_info *info = debug_lock(img);

	if (info && !info->has_definitions) {
		info->has_definitions = true;
		debug_walk(info, remember_definition, NULL);
	}
	return info;
}

const struct type *type_named(struct image *img, const char *name)
{
	static const char *const keywords[] = {"", "struct", "union", "enum"};
	struct debug_info *info = lock_definitions(img);
	Dwarf_Die *die = NULL;

	if (!info)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(keywords) && !die; i++) {
		size_t length = strlen(keywords[i]);
		bool has_keyword =
		        length && !strncmp(name, keywords[i], length) && name[length] == ' ';

		die = dict_get(&info->named_types,
		               name_key(keywords[i], has_keyword ? name + length + 1 : name));
	}
	const struct type *type = die ? convert(info, die, 0) : NULL;

	debug_unlock(info);
	return type;
}

enum enumerator_search type_enumerator(struct image *img, const char *name, int64_t *value)
{
	struct debug_info *info = lock_definitions(img);

	if (!info)
		return ENUMERATOR_NONE;
	const struct enumerator *known = dict_get(&info->enumerators, dict_text(name, 0));

	debug_unlock(info);
	if (!known)
		return ENUMERATOR_NONE;
	*value = known->value;
	return known->is_ambiguous ? ENUMERATOR_AMBIGUOUS : ENUMERATOR_FOUND;
}

size_t type_variables_named(struct image *img, const char *name, uint64_t *addr)
{
	struct debug_info *info = lock_definitions(img);
	size_t count = 0;
	int best = 0;

	if (!info)
		return 0;
	map_foreach (entry, &info->variables) {
		const char *own = die_name(entry->value);
		/* Go's names start with their package, and the program's own is the likeliest. */
		const char *dot = strrchr(own, '.');
		int rank = dot ? 1 + starts_with(own, "main.")
		               : 1 + die_flag(entry->value, DW_AT_external);

		/* The linker leaves the address 0 in the entries of what it has dropped. */
		if (!entry->key || strcmp(dot ? dot + 1 : own, name) != 0 || rank < best)
			continue;
		count = rank > best ? 1 : count + 1;
		best = rank;
		*addr = entry->key;
	}
	debug_unlock(info);
	return count;
}

const struct type *type_of_variable(struct image *img, uint64_t addr)
{
	struct debug_info *info = lock_definitions(img);

	if (!info)
		return NULL;
	Dwarf_Die *die = map_get(&info->variables, addr);
	const struct type *type = die ? debug_type_of(info, die) : NULL;

	debug_unlock(info);
	return type;
}

const struct type *debug_tuple_of(struct debug_info *info, Dwarf_Die *dies, size_t count)
{
	struct debug_type *made = debug_keep(info, mem_zalloc(sizeof(*made)));
	struct buffer name = {0};

	*made = (struct debug_type){
	        .type.kind = TYPE_STRUCT, .info = info, .die = *dies, .has_members = true};
	made->members = debug_keep(info, mem_array(count, sizeof(*made->members)));
	for (; made->member_count < count; made->member_count++) {
		const struct type *type = debug_type_of(info, &dies[made->member_count]);

		made->members[made->member_count] =
		        (struct type_member){.name = "", .type = type, .offset = made->type.size};
		made->type.size += ALIGN_UP(MAX_OF(type->size, 1U), sizeof(uint64_t));
		buffer_printf(&name, "%s%s", made->member_count ? ", " : "(", type->name);
	}
	buffer_printf(&name, ")");
	made->type.identity = made->type.name = debug_keep(info, buffer_take(&name));
	return &made->type;
}

static bool is_aggregate(const struct type *type)
{
	return type->kind == TYPE_STRUCT || type->kind == TYPE_UNION;
}

const struct type *type_complete(const struct type *type)
{
	if (type->reader)
		return type->reader->complete(type);
	if (!is_aggregate(type) || type->size)
		return type;
	struct debug_info *info = lock_definitions(inside(type)->info->img);
	Dwarf_Die *declared = &inside(type)->die;
	Dwarf_Die *die = dict_get(&info->named_types,
	                          name_key(keyword_of(dwarf_tag(declared)), die_name(declared)));

	if (die && dwarf_hasattr(declared, DW_AT_declaration))
		type = convert(info, die, 0);
	debug_unlock(info);
	return type;
}

static struct type_member convert_field(struct debug_info *info, Dwarf_Die *die)
{
	struct type_member member = {.name = die_name(die),
	                             .type = debug_type_of(info, die),
	                             .bit_size = (unsigned)die_number(die, DW_AT_bit_size, 0)};
	uint64_t bit = 8 * die_number(die, DW_AT_data_member_location, 0) +
	               die_number(die, DW_AT_data_bit_offset, 0);

	if (dwarf_hasattr(die, DW_AT_bit_offset)) /* the older way counts from the highest bit */
		bit += 8 * die_number(die, DW_AT_byte_size, member.type->size) -
		       die_number(die, DW_AT_bit_offset, 0) - member.bit_size;
	member.offset = bit / 8;
	member.bit_offset = bit % 8;
	return member;
}

static void list_members(struct debug_type *type)
{
	VEC(struct type_member) members = {0};

	die_foreach_child (child, &type->die) {
		int tag = dwarf_tag(&child);

		/* Static members and virtual bases are at no fixed place in the object. */
		if (dwarf_hasattr(&child, DW_AT_declaration) ||
		    dwarf_hasattr(&child, DW_AT_virtuality))
			continue;
		if (tag == DW_TAG_member || tag == DW_TAG_inheritance)
			vec_push(&members, convert_field(type->info, &child));
		else if (tag == DW_TAG_enumerator)
			vec_push(&members,
			         (struct type_member){.name = die_name(&child),
			                              .value = (int64_t)die_number(
			                                      &child, DW_AT_const_value, 0)});
	}
	type->members = debug_keep(type->info, members.items);
	type->member_count = members.count;
	type->has_members = true;
}

const struct type_member *type_members(const struct type *type, size_t *count)
{
	*count = 0;
	if (type->reader)
		return type->reader->members(type, count);
	if (!is_aggregate(type) && type->kind != TYPE_ENUM)
		return NULL;
	struct debug_type *whole = inside(type_complete(type));
	struct debug_info *info = debug_lock(whole->info->img);

	if (!whole->has_members)
		list_members(whole);
	debug_unlock(info);
	*count = whole->member_count;
	return whole->members;
}
