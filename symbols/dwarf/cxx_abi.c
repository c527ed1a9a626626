/* What the source language adds to the processor's calling convention. C++ passes an object by its
 * address if copying or destroying it runs code, or if it cannot be copied at all. clang writes
 * that into the DWARF; for gcc it has to be worked out from the class's declarations. */
#include "symbols/dwarf/debug_private.h"

#include "base/macros.h"
#include "base/strings.h"

/* How a class declares one kind of special member function. If it has several of one kind, the
 * greatest value counts. */
enum declared {
	UNDECLARED,
	DELETED,
	DEFAULTED,
	WRITTEN
};

struct specials {
	enum declared copy, move, copy_assign, move_assign, destroy;
	bool is_dynamic; /* it has virtual functions or bases */
	/* It has X(const X &, int), and DWARF does not say whether the int has a default. */
	bool may_copy_with_more;
};

struct copying {
	bool runs_code, is_unknown;
	bool from_lvalue, from_rvalue; /* what it can be constructed from */
};

static enum declared how_declared(Dwarf_Die *method)
{
	if (die_flag(method, DW_AT_artificial))
		return UNDECLARED;
	if (die_flag(method, DW_AT_deleted))
		return DELETED;
	return die_number(method, DW_AT_defaulted, 0) == DW_DEFAULTED_in_class ? DEFAULTED
	                                                                       : WRITTEN;
}

/* The tag of the first parameter's type if that is the class or a reference to it, or else 0. */
static int takes_own_class(Dwarf_Die *method, const char *class_name, size_t *count)
{
	int own_tag = 0;
	Dwarf_Die type;

	*count = 0;
	die_foreach_child (parameter, method) {
		if (dwarf_tag(&parameter) != DW_TAG_formal_parameter ||
		    die_flag(&parameter, DW_AT_artificial) || ++*count != 1 ||
		    !die_reference(&parameter, DW_AT_type, &type) || dwarf_peel_type(&type, &type))
			continue;
		int tag = dwarf_tag(&type);

		if ((tag == DW_TAG_reference_type || tag == DW_TAG_rvalue_reference_type) &&
		    (!die_reference(&type, DW_AT_type, &type) || dwarf_peel_type(&type, &type)))
			continue;
		own_tag = strcmp(die_name(&type), class_name) ? 0 : tag;
	}
	return own_tag;
}

static void note_method(Dwarf_Die *method, const char *class_name, struct specials *specials)
{
	const char *name = die_name(method);
	size_t length = strcspn(class_name, "<"), count;
	bool constructs = strlen(name) == length && !strncmp(name, class_name, length);
	enum declared *kind = *name == '~' ? &specials->destroy : NULL;

	if (constructs || !strcmp(name, "operator=")) {
		int tag = takes_own_class(method, class_name, &count);
		bool moves = tag == DW_TAG_rvalue_reference_type;

		if (tag && count > 1)
			specials->may_copy_with_more = true;
		else if (tag && constructs)
			kind = moves ? &specials->move : &specials->copy;
		else if (tag)
			kind = moves ? &specials->move_assign : &specials->copy_assign;
	}
	if (kind)
		*kind = MAX_OF(*kind, how_declared(method));
}

static struct specials specials_of(Dwarf_Die *class)
{
	struct specials specials = {0};

	die_foreach_child (child, class) {
		specials.is_dynamic |= dwarf_hasattr(&child, DW_AT_virtuality);
		if (dwarf_tag(&child) == DW_TAG_subprogram)
			note_method(&child, die_name(class), &specials);
	}
	return specials;
}

/* Applies the rules for implicit constructors to what the fields and bases allow. */
static struct copying apply_specials(const struct specials *own, struct copying parts)
{
	bool declares_move = own->move || own->move_assign;
	bool has_implicit_move = !declares_move && !own->copy && !own->copy_assign && !own->destroy;
	struct copying whole = parts;

	whole.runs_code |= own->is_dynamic || own->copy == WRITTEN || own->move == WRITTEN ||
	                   own->destroy == WRITTEN;
	whole.is_unknown |= own->may_copy_with_more && !own->copy;
	whole.from_lvalue &= own->copy ? own->copy != DELETED : !declares_move;
	if (own->move == DELETED)
		whole.from_rvalue = false;
	else if (!parts.from_rvalue || (!own->move && !has_implicit_move))
		whole.from_rvalue = whole.from_lvalue;
	return whole;
}

/* Guesses for a class that this source file only declares. gcc omits a definition only if the class
 * has virtual functions. clang omits others too, such as the library's strings. */
static struct copying copying_of_undefined(Dwarf_Die *die)
{
	const char *name = die_name(die);
	bool runs_code = starts_with(die_producer(die), "GNU C++") ||
	                 (starts_with(name, "basic_") && !strstr(name, "_view"));

	return (struct copying){runs_code, !runs_code, true, true};
}

static struct copying copying_of(const struct type *type, unsigned depth, unsigned *fields_seen)
{
	struct copying parts = {.from_lvalue = true, .from_rvalue = true};

	while (type->kind == TYPE_ARRAY)
		type = type->target;
	if (type->kind == TYPE_POINTER)
		parts.from_lvalue = dwarf_tag(type_die(type)) != DW_TAG_rvalue_reference_type;
	if ((type->kind != TYPE_STRUCT && type->kind != TYPE_UNION) || depth > DEBUG_DEPTH_MAX ||
	    ++*fields_seen > DEBUG_FIELDS_MAX)
		return parts;
	Dwarf_Die *die = type_die(type_complete(type));
	uint64_t convention = die_number(die, DW_AT_calling_convention, 0);
	size_t count;

	parts.runs_code = convention == DW_CC_pass_by_reference;
	if (convention && !depth)
		return parts;
	if (dwarf_hasattr(die, DW_AT_declaration))
		return copying_of_undefined(die);
	const struct type_member *members = type_members(type, &count);
	struct specials own = specials_of(die);

	for (size_t i = 0; i < count; i++) {
		if (!members[i].type)
			continue;
		struct copying part = copying_of(members[i].type, depth + 1, fields_seen);

		parts.runs_code |= part.runs_code;
		parts.is_unknown |= part.is_unknown;
		parts.from_lvalue &= part.from_lvalue;
		parts.from_rvalue &= part.from_rvalue;
	}
	return apply_specials(&own, parts);
}

enum passing type_passing(const struct type *type)
{
	unsigned fields_seen = 0;
	struct copying copying = copying_of(type, 0, &fields_seen);

	if (copying.runs_code)
		return PASSED_BY_ADDRESS;
	if (copying.is_unknown)
		return PASSED_UNKNOWN;
	if (copying.from_lvalue || copying.from_rvalue)
		return PASSED_BY_VALUE;

	/* If only a field keeps it from being copied, gcc may not notice. */
	struct specials own = specials_of(type_die(type_complete(type)));

	copying = apply_specials(&own, (struct copying){.from_lvalue = true, .from_rvalue = true});
	return copying.from_lvalue || copying.from_rvalue ? PASSED_UNKNOWN : PASSED_BY_ADDRESS;
}

uint64_t type_declared_alignment(const struct type *type)
{
	Dwarf_Die *die = type_die(type_complete(type));
	uint64_t alignment = die_number(die, DW_AT_alignment, 1);

	die_foreach_child (child, die) {
		Dwarf_Die link = child;

		if (dwarf_tag(&child) != DW_TAG_member || dwarf_hasattr(&child, DW_AT_declaration))
			continue;
		/* The attribute may be on the field, or on any typedef on the way to its type. */
		for (unsigned depth = 0; depth < DEBUG_DEPTH_MAX; depth++) {
			int tag = dwarf_tag(&link);

			if (tag != DW_TAG_member && tag != DW_TAG_typedef &&
			    tag != DW_TAG_const_type && tag != DW_TAG_volatile_type &&
			    tag != DW_TAG_array_type)
				break;
			alignment = MAX_OF(alignment, die_number(&link, DW_AT_alignment, 1));
			if (!die_reference(&link, DW_AT_type, &link))
				break;
		}
	}
	return alignment;
}
