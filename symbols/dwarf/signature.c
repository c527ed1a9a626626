/* The calling convention says where arguments are, and in unoptimised code nothing else does. But
 * a compiler may call a function that only it can see in any way it likes, and Rust and Go have
 * ways of their own: then only DWARF's own locations are believed. Where neither can be trusted,
 * the location is left unknown. */
#include "symbols/dwarf/debug_private.h"

#include "base/mem.h"
#include "base/strings.h"
#include "symbols/demangle.h"

typedef VEC(Dwarf_Die) die_vec;

enum {
	/* From these versions, DW_CC_nocall marks a function that lost part of its signature. */
	CLANG_MARKING_VERSION = 15,
	RUST_MARKING_VERSION = 65,
};

/* The function whose signature is being read. */
struct reading {
	struct image *img;
	uint64_t addr;
	Dwarf_Die *die;
	const char *symbol; /* its name, or "" */
	enum compiler_family compiler;
	struct signature *signature;
	const struct entry_location *dwarf; /* for each parameter */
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

/* Go lists some results twice. */
static const struct type *go_result(struct debug_info *info, Dwarf_Die *function)
{
	die_vec results = {0};

	die_foreach_child (child, function) {
		bool is_new = dwarf_tag(&child) == DW_TAG_formal_parameter &&
		              die_flag(&child, DW_AT_variable_parameter);

		vec_foreach (earlier, &results)
			is_new &= strcmp(die_name(earlier), die_name(&child)) != 0;
		if (is_new)
			vec_push(&results, child);
	}
	const struct type *type = results.count > 1
	                                  ? debug_tuple_of(info, results.items, results.count)
	                                  : debug_type_of(info, results.items ?: function);

	vec_free(&results);
	return type;
}

static bool is_scalar(const struct type *type)
{
	return type->kind <= TYPE_POINTER && type->size <= sizeof(uint64_t);
}

/* The producer string has gcc's options, unless gcc was told to leave them out. */
static enum compiler_family compiler_of(Dwarf_Die *function)
{
	const char *producer = die_producer(function), *level = NULL;

	if (die_language(function) == DW_LANG_Go)
		return COMPILER_GO;
	if (strstr(producer, "clang"))
		return COMPILER_LLVM;
	if (!starts_with(producer, "GNU "))
		return COMPILER_OTHER;
	for (const char *at = producer; (at = strstr(at, " -O")); at++)
		level = at;
	return (level ? level[strlen(" -O")] == '0' : strstr(producer, " -g") != NULL)
	               ? COMPILER_GCC_UNOPTIMISED
	               : COMPILER_GCC;
}

static bool is_optimised_by_llvm(const struct reading *reading)
{
	bool is_optimised = dwarf_hasattr(reading->die, DW_AT_call_all_calls) ||
	                    dwarf_hasattr(reading->die, DW_AT_GNU_all_call_sites);

	for (size_t i = 0; i < reading->signature->count; i++)
		is_optimised |= reading->dwarf[i].is_indirect
		                        ? reading->dwarf[i].is_at_entry &&
		                                  !reading->dwarf[i].holds_throughout
		                        : !reading->dwarf[i].is_in_memory;
	return is_optimised && reading->compiler == COMPILER_LLVM;
}

/* Link-time optimisation makes a function local while DWARF still calls it external. */
static bool is_private_to_llvm(const struct reading *reading)
{
	if (!is_optimised_by_llvm(reading))
		return false;
	size_t count;
	const struct name *names = image_names(reading->img, &count);

	for (size_t i = 0; i < count; i++)
		if (names[i].addr == reading->addr && !names[i].is_local)
			return false;
	return true;
}

static bool is_rewritten_by_gcc(const struct reading *reading)
{
	return strstr(reading->symbol, ".isra.") || strstr(reading->symbol, ".part.");
}

static bool is_fortran(Dwarf_Die *function)
{
	int language = die_language(function);

	return language == DW_LANG_Fortran77 || language == DW_LANG_Fortran90 ||
	       language == DW_LANG_Fortran95 || language == DW_LANG_Fortran03 ||
	       language == DW_LANG_Fortran08;
}

/* Rust passes a string slice or a slice as C would pass a struct of two words. */
static bool is_word_pair(const struct type *type)
{
	return type->size == 2 * sizeof(uint64_t) && sequence_of(type).kind == SEQUENCE_COUNTED;
}

/* Such a value goes by its address, unless it is a pair with a 128-bit number in it. */
static bool is_large_in_rust(const struct type *type)
{
	size_t count;
	const struct type_member *members = type_members(type, &count);

	for (size_t i = 0; i < count; i++)
		if (members[i].type && strstr(members[i].type->name, "128"))
			return false;
	return type->kind == TYPE_STRUCT && type->size > 2 * sizeof(uint64_t) &&
	       !strstr(type->name, "128");
}

/* Types alone do not tell that Fortran and Rust pass a value by its address. A large struct in Rust
 * might also be passed as in C, but a String never is. */
static bool is_passed_by_address(const struct reading *reading, size_t index)
{
	const struct type *type = reading->signature->parameters[index].type;

	if (die_language(reading->die) == DW_LANG_Rust)
		return is_large_in_rust(type) &&
		       (reading->dwarf[index].is_indirect || sequence_of(type).kind);
	return is_fortran(reading->die) && reading->dwarf[index].is_indirect;
}

/* Rust's convention is not stated, but for these types it has always matched C's. From the first
 * parameter of another type on, it is not known which registers are left. */
static void forget_unlike_c(struct signature *signature)
{
	const struct type *result = signature->result.type;
	bool is_known = result->size <= sizeof(uint64_t) || is_word_pair(result) ||
	                is_large_in_rust(result);

	if (!is_scalar(result) && !is_word_pair(result) && !is_large_in_rust(result))
		signature->result.location = (struct location){0};
	for (size_t i = 0; i < signature->count; i++) {
		const struct type *type = signature->parameters[i].type;
		struct location *location = &signature->parameters[i].location;

		/* Rust would split a pair between the last register and the stack. */
		is_known &= is_scalar(type) || location->is_indirect ||
		            (is_word_pair(type) && location->kind == LOCATION_REGISTERS);
		if (!is_known)
			*location = (struct location){0};
	}
}

static bool keeps_convention(const struct reading *reading)
{
	const struct signature *signature = reading->signature;

	if (reading->compiler == COMPILER_GO || is_rewritten_by_gcc(reading) ||
	    strstr(reading->symbol, ".constprop.") ||
	    die_number(reading->die, DW_AT_calling_convention, DW_CC_normal) != DW_CC_normal ||
	    is_private_to_llvm(reading))
		return false;
	/* gcc does not mark a function that uses Microsoft's convention. But only such a function
	 * saves the first argument register. */
	if (image_prologue_saves(reading->img, reading->addr, argument_registers[0]))
		return false;
	for (size_t i = 0; is_fortran(reading->die) && i < signature->count; i++)
		if (!reading->dwarf[i].is_at_entry)
			return false;
	return true;
}

static long version_after(const char *producer, const char *label)
{
	const char *at = strstr(producer, label);

	return at ? strtol(at + strlen(label), NULL, 10) : 0;
}

/* A function that only the compiler can see stops returning a result that no caller uses. */
static bool may_have_lost_result(const struct reading *reading)
{
	const char *producer = die_producer(reading->die);

	if (is_rewritten_by_gcc(reading) ||
	    die_number(reading->die, DW_AT_calling_convention, 0) == DW_CC_nocall)
		return true;
	return is_private_to_llvm(reading) &&
	       version_after(producer, "clang version ") < CLANG_MARKING_VERSION &&
	       version_after(producer, "rustc version 1.") < RUST_MARKING_VERSION;
}

/* LLVM's callers pass rubbish for any register that the function does not use. */
static bool may_be_unused(const struct entry_location *dwarf, const struct parameter *parameter)
{
	const struct location *expected = &parameter->location;

	if (expected->kind != LOCATION_REGISTERS)
		return !dwarf->is_somewhere;
	if (expected->registers[0] == DWARF_NO_REGISTER) /* an empty struct */
		return false;
	if (expected->registers[1] != DWARF_NO_REGISTER)
		return !dwarf->is_in_memory && dwarf->location.kind != LOCATION_REGISTERS;
	return is_scalar(parameter->type) ? !dwarf->is_at_entry : !dwarf->is_somewhere;
}

static bool contradicts(const struct entry_location *dwarf, const struct location *expected)
{
	if (expected->kind == LOCATION_NONE)
		return false;
	if (dwarf->location.kind == LOCATION_CONSTANT ||
	    (dwarf->is_indirect && !expected->is_indirect))
		return true;
	if (dwarf->location.kind == LOCATION_STACK)
		return expected->kind != LOCATION_STACK || expected->is_indirect ||
		       expected->value != dwarf->location.value;
	return dwarf->first_register != DWARF_NO_REGISTER &&
	       (expected->kind != LOCATION_REGISTERS ||
	        dwarf->first_register != expected->registers[0]);
}

/* Two parameters are said to be in one register if the function starts by assigning one to the
 * other. Only one of them was passed there. */
static bool shares_register(const struct reading *reading, size_t index)
{
	uint8_t own = reading->dwarf[index].first_register;

	for (size_t i = 0; i < reading->signature->count && own != DWARF_NO_REGISTER; i++)
		if (i != index && reading->dwarf[i].first_register == own)
			return true;
	return false;
}

static struct location location_by_dwarf(const struct reading *reading, size_t index)
{
	const struct location *expected = &reading->signature->parameters[index].location;
	const struct location *dwarf = &reading->dwarf[index].location;

	if (expected->is_widened || shares_register(reading, index) ||
	    (reading->dwarf[index].holds_throughout && machine_may_be_unfilled(dwarf)))
		return (struct location){0};
	return *dwarf;
}

static void locate(const struct reading *reading)
{
	struct signature *signature = reading->signature;

	if (reading->compiler == COMPILER_GO && strstr(die_producer(reading->die), "regabi") &&
	    !strstr(reading->symbol, ".abi0")) {
		machine_locate_go_arguments(signature, reading->dwarf);
		return;
	}
	for (size_t i = 0; i < signature->count; i++)
		signature->parameters[i].location.is_indirect = is_passed_by_address(reading, i);
	machine_locate_arguments(signature, reading->compiler);
	if (die_language(reading->die) == DW_LANG_Rust)
		forget_unlike_c(signature);
	bool is_conventional = keeps_convention(reading);
	bool drops_unused = is_optimised_by_llvm(reading);

	for (size_t i = 0; i < signature->count && is_conventional; i++)
		is_conventional =
		        !contradicts(&reading->dwarf[i], &signature->parameters[i].location);
	for (size_t i = 0; i < signature->count; i++) {
		struct parameter *parameter = &signature->parameters[i];

		if (!is_conventional || parameter->location.kind == LOCATION_NONE)
			parameter->location = location_by_dwarf(reading, i);
		else if (drops_unused && may_be_unused(&reading->dwarf[i], parameter))
			parameter->location = (struct location){0};
	}
	if ((!is_conventional &&
	     (!is_scalar(signature->result.type) || reading->compiler == COMPILER_GO)) ||
	    may_have_lost_result(reading))
		signature->result.location = (struct location){0};
}

/* The number of parameters that a mangled C++ name spells, or 0. */
static size_t count_mangled_parameters(const char *symbol)
{
	char *name = starts_with(symbol, "_Z") ? demangle(symbol) : NULL;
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

/* In unoptimised code, clang's DWARF omits any unused parameter that is passed by address. We then
 * cannot tell which parameters remain, or where they are. */
static bool lacks_parameters(const struct reading *reading, const die_vec *parameters)
{
	size_t count = 0;

	if (reading->compiler != COMPILER_LLVM || die_language(reading->die) == DW_LANG_Rust)
		return false;
	vec_foreach (die, parameters)
		count += !die_flag(die, DW_AT_artificial);
	return count < count_mangled_parameters(reading->symbol);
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

/* gfortran adds parameters whose names no program could have: `_text` for the length of `text`, and
 * `__result` for a result that is a string or an array. */
static void link_fortran_parameters(struct signature *signature)
{
	for (size_t i = 0; i < signature->count; i++) {
		struct parameter *added = &signature->parameters[i];

		added->is_hidden = *added->name == '_' || *added->name == '.';
		if (!strcmp(added->name, "__result"))
			signature->result.type = debug_void_type();
		for (size_t j = 0; j < i && added->is_hidden; j++) {
			struct parameter *text = &signature->parameters[j];

			if (!strcmp(text->name, added->name + 1) && !text->type->size &&
			    sequence_of(text->type).kind == SEQUENCE_FIXED)
				text->length = added;
		}
	}
}

static struct signature *read_signature(struct debug_info *info, Dwarf_Die *function, uint64_t addr)
{
	struct signature *signature = debug_keep(info, mem_zalloc(sizeof(*signature)));
	die_vec originals = {0}, copies = {0};
	bool is_go = compiler_of(function) == COMPILER_GO;
	Dwarf_Die origin;

	/* In Go, it is the abstract origin that leaves parameters out. */
	if (is_go || !die_reference(function, DW_AT_abstract_origin, &origin))
		origin = *function;
	list_parameters(function, &copies);
	list_parameters(&origin, &originals);
	drop_absent_artificial(&originals, &copies);
	signature->count = originals.count;
	signature->result = (struct parameter){.name = "",
	                                       .type = is_go ? go_result(info, function)
	                                                     : debug_type_of(info, function)};
	signature->parameters =
	        debug_keep(info, mem_array(originals.count + 1, sizeof(struct parameter)));
	struct entry_location *dwarf = mem_array(originals.count + 1, sizeof(*dwarf));
	const struct code_range *range = image_range_at(info->img, addr);
	struct reading reading = {info->img,
	                          addr,
	                          function,
	                          range && range->symbol ? range->symbol->name : "",
	                          compiler_of(function),
	                          signature,
	                          dwarf};

	for (size_t i = 0; i < originals.count; i++) {
		Dwarf_Die *original = &originals.items[i];
		const struct type *type = debug_type_of(info, original);
		bool is_float = type->kind == TYPE_FLOAT && type->size == sizeof(float);

		signature->parameters[i] = (struct parameter){
		        .name = die_name(original),
		        .type = type,
		        .location.is_widened = is_float && lacks_prototype(function)};
		dwarf[i] = entry_location_read(find_copy(&copies, original), type, addr,
		                               reading.compiler);
	}
	if (is_fortran(function))
		link_fortran_parameters(signature);
	locate(&reading);
	if (lacks_parameters(&reading, &originals))
		for (size_t i = 0; i < signature->count; i++)
			signature->parameters[i].location = (struct location){0};
	free(dwarf);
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
