/* The calling convention says where arguments are, and in unoptimised code nothing else does. But
 * a compiler may call a function that only it can see in any way it likes, and Rust and Go have
 * ways of their own: then only DWARF's own locations are believed. */
#include "symbols/debug_private.h"

#include "base/mem.h"

typedef VEC(Dwarf_Die) die_vec;

static bool declares_copying(Dwarf_Die *method, Dwarf_Die *class)
{
	const char *name = die_name(method), *class_name = die_name(class);
	size_t length = strcspn(class_name, "<"), count = 0;
	bool takes_own_kind = false;

	if (dwarf_hasattr(method, DW_AT_virtuality))
		return true;
	if (die_flag(method, DW_AT_artificial) || die_flag(method, DW_AT_deleted) ||
	    die_number(method, DW_AT_defaulted, 0) == DW_DEFAULTED_in_class)
		return false;
	if (*name == '~')
		return true;
	if (strlen(name) != length || strncmp(name, class_name, length) != 0)
		return false;
	die_foreach_child (parameter, method) {
		Dwarf_Die type;

		if (dwarf_tag(&parameter) != DW_TAG_formal_parameter || ++count != 2 ||
		    !die_reference(&parameter, DW_AT_type, &type))
			continue;
		takes_own_kind = (dwarf_tag(&type) == DW_TAG_reference_type ||
		                  dwarf_tag(&type) == DW_TAG_rvalue_reference_type) &&
		                 die_reference(&type, DW_AT_type, &type) &&
		                 !dwarf_peel_type(&type, &type) &&
		                 !strcmp(die_name(&type), class_name);
	}
	return takes_own_kind && count == 2;
}

static bool copying_runs_code(const struct type *type, unsigned depth, unsigned *fields_seen)
{
	while (type->kind == TYPE_ARRAY)
		type = type->target;
	if ((type->kind != TYPE_STRUCT && type->kind != TYPE_UNION) || depth > DEBUG_DEPTH_MAX ||
	    ++*fields_seen > DEBUG_FIELDS_MAX)
		return false;
	Dwarf_Die *die = &((struct debug_type *)type_complete(type))->die;
	uint64_t convention = die_number(die, DW_AT_calling_convention, 0);
	size_t count;

	if (convention) /* clang says, and gcc does not */
		return convention == DW_CC_pass_by_reference;
	if (dwarf_hasattr(die, DW_AT_declaration)) /* left to the file that has its methods */
		return true;
	die_foreach_child (child, die)
		if (dwarf_tag(&child) == DW_TAG_subprogram
		            ? declares_copying(&child, die)
		            : dwarf_hasattr(&child, DW_AT_virtuality))
			return true;
	const struct type_member *members = type_members(type, &count);

	for (size_t i = 0; i < count; i++)
		if (members[i].type && copying_runs_code(members[i].type, depth + 1, fields_seen))
			return true;
	return false;
}

bool type_is_passed_by_address(const struct type *type)
{
	unsigned fields_seen = 0;

	return copying_runs_code(type, 0, &fields_seen);
}

static bool read_register(const Dwarf_Op *step, bool is_go, uint8_t *out)
{
	uint64_t number =
	        step->atom == DW_OP_regx ? step->number : (uint64_t)step->atom - DW_OP_reg0;

	*out = (uint8_t)number;
	return (step->atom == DW_OP_regx || number <= DW_OP_reg31 - DW_OP_reg0) &&
	       number < DWARF_REGISTER_COUNT && machine_may_pass_in(*out, is_go);
}

/* One register, two that hold a word each, or a constant. */
static struct location stated_location(Dwarf_Die *die, uint64_t addr, bool is_go)
{
	struct location location = {
	        LOCATION_REGISTERS, {DWARF_NO_REGISTER, DWARF_NO_REGISTER}, 0, false};
	Dwarf_Attribute attribute;
	Dwarf_Word constant;
	Dwarf_Op *steps;
	size_t count;

	if (!dwarf_formudata(dwarf_attr(die, DW_AT_const_value, &attribute), &constant))
		return (struct location){.kind = LOCATION_CONSTANT, .value = (int64_t)constant};
	if (!dwarf_attr(die, DW_AT_location, &attribute) ||
	    dwarf_getlocation_addr(&attribute, addr, &steps, &count, 1) != 1 || !count ||
	    !read_register(&steps[0], is_go, &location.registers[0]))
		return (struct location){0};
	if (count == 1 || (count == 4 && steps[1].atom == DW_OP_piece && steps[1].number == 8 &&
	                   read_register(&steps[2], is_go, &location.registers[1])))
		return location;
	return (struct location){0};
}

static void list_parameters(Dwarf_Die *scope, die_vec *out)
{
	die_foreach_child (child, scope) {
		int tag = dwarf_tag(&child);

		/* Go lists its results as parameters that vary. */
		if (tag == DW_TAG_formal_parameter && !die_flag(&child, DW_AT_variable_parameter))
			vec_push(out, child);
		if (tag == DW_TAG_GNU_formal_parameter_pack)
			die_foreach_child (packed, &child)
				vec_push(out, packed);
	}
}

/* A copy of a function lists its parameters in any order, and may leave some out. */
static Dwarf_Die *find_copy(const die_vec *copies, const Dwarf_Die *original)
{
	Dwarf_Die origin;

	vec_foreach (copy, copies)
		if (copy->addr == original->addr ||
		    (die_reference(copy, DW_AT_abstract_origin, &origin) &&
		     origin.addr == original->addr))
			return copy;
	return NULL;
}

static bool is_scalar(const struct type *type)
{
	return type->kind <= TYPE_POINTER && type->size <= sizeof(uint64_t);
}

static bool keeps_convention(struct debug_info *info, Dwarf_Die *function, uint64_t addr,
                             const struct signature *signature)
{
	const struct code_range *range = image_range_at(info->img, addr);
	const char *name = range && range->symbol ? range->symbol->name : "";
	int language = die_language(function);

	if (language == DW_LANG_Go || strstr(name, ".isra.") || strstr(name, ".constprop.") ||
	    strstr(name, ".part.") ||
	    die_number(function, DW_AT_calling_convention, DW_CC_normal) != DW_CC_normal)
		return false;
	for (size_t i = 0; language == DW_LANG_Rust && i < signature->count; i++)
		if (!is_scalar(signature->parameters[i].type))
			return false;
	return language != DW_LANG_Rust || is_scalar(signature->result.type);
}

static bool contradicts(const struct location *stated, const struct location *expected)
{
	return stated->kind == LOCATION_CONSTANT ||
	       (stated->kind == LOCATION_REGISTERS &&
	        (expected->kind != LOCATION_REGISTERS ||
	         stated->registers[0] != expected->registers[0]));
}

static void locate(struct debug_info *info, Dwarf_Die *function, uint64_t addr,
                   struct signature *signature, const struct location *stated)
{
	bool is_conventional = keeps_convention(info, function, addr, signature);

	machine_locate_arguments(signature);
	for (size_t i = 0; i < signature->count; i++)
		is_conventional &= !contradicts(&stated[i], &signature->parameters[i].location);
	if (is_conventional)
		return;
	for (size_t i = 0; i < signature->count; i++)
		signature->parameters[i].location = stated[i];
	if (!is_scalar(signature->result.type))
		signature->result.location = (struct location){0};
}

/* A C++ constructor's or destructor's source form has parameters that only some copies take. */
static void drop_absent_artificial(die_vec *originals, const die_vec *copies)
{
	size_t count = 0;

	vec_foreach (die, originals)
		if (!count || !die_flag(die, DW_AT_artificial) || find_copy(copies, die))
			originals->items[count++] = *die;
	originals->count = count;
}

static struct signature *read_signature(struct debug_info *info, Dwarf_Die *function, uint64_t addr)
{
	struct signature *signature = debug_keep(info, mem_zalloc(sizeof(*signature)));
	die_vec originals = {0}, copies = {0};
	Dwarf_Die origin;

	list_parameters(function, &copies);
	list_parameters(die_reference(function, DW_AT_abstract_origin, &origin) ? &origin
	                                                                        : function,
	                &originals);
	drop_absent_artificial(&originals, &copies);
	signature->count = originals.count;
	signature->result = (struct parameter){.name = "", .type = debug_type_of(info, function)};
	signature->parameters =
	        debug_keep(info, mem_array(originals.count + 1, sizeof(struct parameter)));
	struct location *stated = mem_array(originals.count + 1, sizeof(*stated));

	for (size_t i = 0; i < originals.count; i++) {
		Dwarf_Die *original = &originals.items[i], *copy = find_copy(&copies, original);

		signature->parameters[i].name = die_name(original);
		signature->parameters[i].type = debug_type_of(info, original);
		if (copy)
			stated[i] = stated_location(copy, addr, image_is_go(info->img));
	}
	locate(info, function, addr, signature, stated);
	free(stated);
	vec_free(&originals);
	vec_free(&copies);
	return signature;
}

/* Assemblers describe their functions as if they took and returned nothing. */
static bool is_assembly(Dwarf_Die *function)
{
	return die_language(function) == DW_LANG_Mips_Assembler;
}

const struct signature *signature_at(struct image *img, uint64_t addr)
{
	struct debug_info *info = debug_lock(img);
	Dwarf_Die function;

	if (!info)
		return NULL;
	struct signature *signature = map_get(&info->signatures, addr);

	if (!signature && debug_function_at(info, addr, &function) && !is_assembly(&function)) {
		signature = read_signature(info, &function, addr);
		map_put(&info->signatures, addr, signature);
	}
	debug_unlock(info);
	return signature;
}
