/* The calling convention says where arguments are, and in unoptimised code nothing else does. But
 * a compiler may call a function that only it can see in any way it likes, and Rust and Go have
 * ways of their own: then only DWARF's own locations are believed. Where neither can be trusted,
 * the location is left unknown. */
#include "symbols/dwarf/debug_private.h"

#include "base/mem.h"
#include "symbols/demangle.h"

typedef VEC(Dwarf_Die) die_vec;

enum {
	/* From these versions on, a function whose signature was cut down is marked DW_CC_nocall.
	 */
	CLANG_MARKING_VERSION = 15,
	RUST_MARKING_VERSION = 65,
};

/* The function whose signature is being read. */
struct subject {
	struct image *img;
	uint64_t addr;
	Dwarf_Die *die;
	const char *symbol; /* its name, or "" */
	enum compiler_family compiler;
	struct signature *signature;
	const struct stated *stated; /* for each parameter */
};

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

/* gcc lists its options, unless it is told not to. */
static enum compiler_family compiler_of(Dwarf_Die *function)
{
	const char *producer = die_producer(function), *level = NULL;

	if (die_language(function) == DW_LANG_Go)
		return COMPILER_GO;
	if (strstr(producer, "clang"))
		return COMPILER_LLVM;
	if (strncmp(producer, "GNU ", strlen("GNU ")) != 0)
		return COMPILER_OTHER;
	for (const char *at = producer; (at = strstr(at, " -O")); at++)
		level = at;
	return (level ? level[strlen(" -O")] == '0' : strstr(producer, " -g") != NULL)
	               ? COMPILER_GCC_UNOPTIMISED
	               : COMPILER_GCC;
}

static bool is_optimised_by_llvm(const struct subject *subject)
{
	bool is_optimised = dwarf_hasattr(subject->die, DW_AT_call_all_calls) ||
	                    dwarf_hasattr(subject->die, DW_AT_GNU_all_call_sites);

	for (size_t i = 0; i < subject->signature->count; i++)
		is_optimised |= !subject->stated[i].is_in_memory;
	return is_optimised && subject->compiler == COMPILER_LLVM;
}

/* Link-time optimisation makes a function local while DWARF still calls it external. */
static bool is_private_to_llvm(const struct subject *subject)
{
	if (!is_optimised_by_llvm(subject))
		return false;
	size_t count;
	const struct name *names = image_names(subject->img, &count);

	for (size_t i = 0; i < count; i++)
		if (names[i].addr == subject->addr && !names[i].is_local)
			return false;
	return true;
}

static bool is_rewritten_by_gcc(const struct subject *subject)
{
	return strstr(subject->symbol, ".isra.") || strstr(subject->symbol, ".part.");
}

static bool keeps_convention(const struct subject *subject)
{
	const struct signature *signature = subject->signature;
	bool is_rust = die_language(subject->die) == DW_LANG_Rust;

	if (subject->compiler == COMPILER_GO || is_rewritten_by_gcc(subject) ||
	    strstr(subject->symbol, ".constprop.") ||
	    die_number(subject->die, DW_AT_calling_convention, DW_CC_normal) != DW_CC_normal ||
	    is_private_to_llvm(subject))
		return false;
	/* gcc does not mark a function that has Microsoft's convention, but this gives it away. */
	if (image_prologue_saves(subject->img, subject->addr, argument_registers[0]))
		return false;
	for (size_t i = 0; is_rust && i < signature->count; i++)
		if (!is_scalar(signature->parameters[i].type))
			return false;
	return !is_rust || is_scalar(signature->result.type);
}

static long version_after(const char *producer, const char *label)
{
	const char *at = strstr(producer, label);

	return at ? strtol(at + strlen(label), NULL, 10) : 0;
}

/* A function that only the compiler can see stops returning a result that no caller uses. */
static bool may_have_lost_result(const struct subject *subject)
{
	const char *producer = die_producer(subject->die);

	if (is_rewritten_by_gcc(subject) ||
	    die_number(subject->die, DW_AT_calling_convention, 0) == DW_CC_nocall)
		return true;
	return is_private_to_llvm(subject) &&
	       version_after(producer, "clang version ") < CLANG_MARKING_VERSION &&
	       version_after(producer, "rustc version 1.") < RUST_MARKING_VERSION;
}

/* LLVM's callers pass rubbish for any register that the function does not use. */
static bool may_be_unused(const struct stated *stated, const struct parameter *parameter)
{
	const struct location *expected = &parameter->location;

	if (expected->kind != LOCATION_REGISTERS)
		return !stated->is_somewhere;
	if (expected->registers[0] == DWARF_NO_REGISTER) /* an empty struct */
		return false;
	if (expected->registers[1] != DWARF_NO_REGISTER)
		return !stated->is_in_memory && stated->location.kind != LOCATION_REGISTERS;
	return is_scalar(parameter->type) ? !stated->is_at_entry : !stated->is_somewhere;
}

static bool contradicts(const struct stated *stated, const struct location *expected)
{
	if (expected->kind == LOCATION_NONE)
		return false;
	if (stated->location.kind == LOCATION_CONSTANT ||
	    (stated->is_indirect && !expected->is_indirect))
		return true;
	if (stated->location.kind == LOCATION_STACK)
		return expected->kind != LOCATION_STACK || expected->is_indirect ||
		       expected->value != stated->location.value;
	return stated->first_register != DWARF_NO_REGISTER &&
	       (expected->kind != LOCATION_REGISTERS ||
	        stated->first_register != expected->registers[0]);
}

/* Two parameters are said to be in one register if the function starts by assigning one to the
 * other. Only one of them was passed there. */
static bool shares_register(const struct subject *subject, size_t index)
{
	uint8_t own = subject->stated[index].first_register;

	for (size_t i = 0; i < subject->signature->count && own != DWARF_NO_REGISTER; i++)
		if (i != index && subject->stated[i].first_register == own)
			return true;
	return false;
}

static struct location believe_stated(const struct subject *subject, size_t index)
{
	const struct location *expected = &subject->signature->parameters[index].location;
	const struct location *stated = &subject->stated[index].location;

	if (expected->is_widened || shares_register(subject, index) ||
	    (subject->stated[index].holds_throughout && machine_may_be_unfilled(stated)))
		return (struct location){0};
	return *stated;
}

static void locate(const struct subject *subject)
{
	struct signature *signature = subject->signature;
	bool is_conventional = keeps_convention(subject);
	bool drops_unused = is_optimised_by_llvm(subject);

	machine_locate_arguments(signature, subject->compiler);
	for (size_t i = 0; i < signature->count && is_conventional; i++)
		is_conventional =
		        !contradicts(&subject->stated[i], &signature->parameters[i].location);
	for (size_t i = 0; i < signature->count; i++) {
		struct parameter *parameter = &signature->parameters[i];

		if (!is_conventional || parameter->location.kind == LOCATION_NONE)
			parameter->location = believe_stated(subject, i);
		else if (drops_unused && may_be_unused(&subject->stated[i], parameter))
			parameter->location = (struct location){0};
	}
	if ((!is_conventional && !is_scalar(signature->result.type)) ||
	    may_have_lost_result(subject))
		signature->result.location = (struct location){0};
}

/* The number of parameters that a mangled C++ name spells, or 0. */
static size_t count_mangled_parameters(const char *symbol)
{
	char *name = strncmp(symbol, "_Z", 2) ? NULL : demangle(symbol);
	const char *end = name ? strrchr(name, ')') : NULL, *at = end;
	size_t commas = 0, count = 0;

	for (int depth = 1; end && at > name && depth;) {
		at--;
		depth += (strchr(")>]}", *at) != NULL) - (strchr("(<[{", *at) != NULL);
		commas += depth == 1 && *at == ',';
		if (!depth && at + 1 < end)
			count = commas + (end[-1] != '.'); /* "..." is none */
	}
	free(name);
	return count;
}

/* Unoptimised code from clang lacks any unused parameter that is passed by its address. There is
 * then no telling which are left, nor where. */
static bool lacks_parameters(const struct subject *subject, const die_vec *parameters)
{
	size_t count = 0;

	if (subject->compiler != COMPILER_LLVM || die_language(subject->die) == DW_LANG_Rust)
		return false;
	vec_foreach (die, parameters)
		count += !die_flag(die, DW_AT_artificial);
	return count < count_mangled_parameters(subject->symbol);
}

/* C++ has a prototype for every function, and does not say so. */
static bool lacks_prototype(Dwarf_Die *function)
{
	int language = die_language(function);
	bool is_c = language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
	            language == DW_LANG_C11;

	return is_c && !die_flag(function, DW_AT_prototyped);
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
	struct stated *stated = mem_array(originals.count + 1, sizeof(*stated));
	const struct code_range *range = image_range_at(info->img, addr);
	struct subject subject = {info->img,
	                          addr,
	                          function,
	                          range && range->symbol ? range->symbol->name : "",
	                          compiler_of(function),
	                          signature,
	                          stated};

	for (size_t i = 0; i < originals.count; i++) {
		Dwarf_Die *original = &originals.items[i];
		const struct type *type = debug_type_of(info, original);
		bool is_float = type->kind == TYPE_FLOAT && type->size == sizeof(float);

		signature->parameters[i] =
		        (struct parameter){die_name(original),
		                           type,
		                           {.is_widened = is_float && lacks_prototype(function)}};
		stated[i] =
		        stated_location(find_copy(&copies, original), type, addr, subject.compiler);
	}
	locate(&subject);
	if (lacks_parameters(&subject, &originals))
		for (size_t i = 0; i < signature->count; i++)
			signature->parameters[i].location = (struct location){0};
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
