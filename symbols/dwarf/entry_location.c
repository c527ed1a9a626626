/* Where DWARF itself says that a parameter is at its function's first instruction. */
#include "symbols/dwarf/debug_private.h"

enum {
	WORD = sizeof(uint64_t)
};

bool die_location(Dwarf_Die *die, Dwarf_Attribute *out)
{
	Dwarf_Block block;

	if (!dwarf_attr(die, DW_AT_location, out))
		return false;
	/* Go gives an expression a form that libdw refuses from DWARF 4 on. The right form has the
	 * same bytes, as long as the length fits in seven bits. */
	if (out->form == DW_FORM_block1 && !dwarf_formblock(out, &block) && block.length < 1 << 7)
		out->form = DW_FORM_exprloc;
	return true;
}

/* A parameter that the function assigns to at once has two entries that start at the first
 * instruction. Only the first, whose range is empty, tells what was passed. */
static size_t steps_at_entry(Dwarf_Attribute *attribute, uint64_t addr, Dwarf_Op **steps,
                             bool *holds_throughout)
{
	Dwarf_Addr base, start, end;
	size_t count;

	for (ptrdiff_t at = 0;
	     (at = dwarf_getlocations(attribute, at, &base, &start, &end, steps, &count)) > 0;) {
		*holds_throughout = !start && end == (Dwarf_Addr)-1;
		if (start == addr || (start < addr && addr < end))
			return count;
	}
	return 0;
}

/* first_atom is that of register 0: DW_OP_reg0 for a value in it, DW_OP_breg0 for an address. */
static uint8_t register_of(const Dwarf_Op *step, unsigned first_atom, bool is_go)
{
	uint64_t number = (uint64_t)step->atom - first_atom;

	if (step->atom == DW_OP_regx && first_atom == DW_OP_reg0)
		number = step->number;
	else if (number > DW_OP_reg31 - DW_OP_reg0)
		return DWARF_NO_REGISTER;
	return number < DWARF_REGISTER_COUNT && machine_may_pass_in((unsigned)number, is_go)
	               ? (uint8_t)number
	               : DWARF_NO_REGISTER;
}

static bool is_piece(const Dwarf_Op *step, uint64_t size)
{
	return step->atom == DW_OP_piece && step->number == size;
}

/* The whole value must be there: in one register, or in two that hold a word each. */
static void read_registers(const Dwarf_Op *steps, size_t count, uint64_t size, bool is_go,
                           struct entry_location *dwarf)
{
	uint8_t first = register_of(&steps[0], DW_OP_reg0, is_go), second = DWARF_NO_REGISTER;

	if (first == DWARF_NO_REGISTER)
		return;
	if (count == 1 || steps[1].atom == DW_OP_piece)
		dwarf->first_register = first;
	if (count == 4 && is_piece(&steps[1], WORD) && is_piece(&steps[3], size - WORD))
		second = register_of(&steps[2], DW_OP_reg0, is_go);
	if (second != DWARF_NO_REGISTER || (count == 1 && size <= WORD))
		dwarf->location =
		        (struct location){LOCATION_REGISTERS, .registers = {first, second}};
}

static void read_pointer(const Dwarf_Op *steps, size_t count, struct entry_location *dwarf)
{
	uint8_t pointer = register_of(&steps[0], DW_OP_breg0, false);

	if (count == 1 && pointer != DWARF_NO_REGISTER && !steps[0].number) {
		dwarf->first_register = pointer;
		dwarf->location = (struct location){
		        LOCATION_REGISTERS, {pointer, DWARF_NO_REGISTER}, .is_indirect = true};
	}
}

/* Locations on the stack can be trusted from gcc, but not from LLVM. gcc measures them from the
 * caller's stack pointer, and never describes an argument on the stack by a pointer to it. */
static void read_gcc_memory(const Dwarf_Op *steps, size_t count, struct entry_location *dwarf)
{
	if (count == 1 && steps[0].atom == DW_OP_fbreg && (int64_t)steps[0].number >= 0)
		dwarf->location = machine_stack_location(steps[0].number);
	read_pointer(steps, count, dwarf);
	dwarf->is_indirect =
	        dwarf->location.is_indirect ||
	        (count == 2 && steps[0].atom == DW_OP_fbreg && steps[1].atom == DW_OP_deref);
}

/* In unoptimised code, the location of a value that Rust passes by its address starts only after
 * the prologue. */
static bool starts_behind_pointer(Dwarf_Attribute *attribute)
{
	Dwarf_Addr base, start, end;
	Dwarf_Op *steps;
	size_t count;

	return dwarf_getlocations(attribute, 0, &base, &start, &end, &steps, &count) > 0 &&
	       count == 1 && !steps->number &&
	       register_of(steps, DW_OP_breg0, false) != DWARF_NO_REGISTER;
}

static void read_go_stack(const Dwarf_Op *steps, struct entry_location *dwarf)
{
	if (steps->atom == DW_OP_call_frame_cfa)
		dwarf->location = machine_stack_location(0);
	else if (steps->atom == DW_OP_fbreg && (int64_t)steps->number >= 0)
		dwarf->location = machine_stack_location(steps->number);
}

struct entry_location entry_location_read(Dwarf_Die *parameter, const struct type *type,
                                          uint64_t addr, enum compiler_family compiler)
{
	struct entry_location dwarf = {.first_register = DWARF_NO_REGISTER};
	uint64_t size = type_complete(type)->size;
	Dwarf_Attribute attribute;
	Dwarf_Word constant;
	Dwarf_Op *steps;

	if (!parameter)
		return dwarf;
	if (!dwarf_formudata(dwarf_attr(parameter, DW_AT_const_value, &attribute), &constant) &&
	    size <= WORD)
		dwarf.location =
		        (struct location){.kind = LOCATION_CONSTANT, .value = (int64_t)constant};
	if (!die_location(parameter, &attribute))
		return dwarf;
	size_t count = steps_at_entry(&attribute, addr, &steps, &dwarf.holds_throughout);

	dwarf.is_somewhere = true;
	dwarf.is_at_entry = count;
	bool is_rust = die_language(parameter) == DW_LANG_Rust;

	dwarf.is_indirect = is_rust && size > 2UL * WORD && starts_behind_pointer(&attribute);
	if (!count)
		return dwarf;
	dwarf.is_in_memory =
	        steps[count - 1].atom == DW_OP_deref ||
	        (count == 1 && (steps[0].atom == DW_OP_fbreg ||
	                        (steps[0].atom >= DW_OP_breg0 && steps[0].atom <= DW_OP_breg31)));

	/* A `register` parameter reaches its register only when the prologue has run. */
	if (!dwarf.holds_throughout || compiler != COMPILER_GCC_UNOPTIMISED)
		read_registers(steps, count, size, compiler == COMPILER_GO, &dwarf);
	if (compiler == COMPILER_GCC || compiler == COMPILER_GCC_UNOPTIMISED)
		read_gcc_memory(steps, count, &dwarf);
	else if (is_rust && !dwarf.holds_throughout)
		read_pointer(steps, count, &dwarf);
	else if (compiler == COMPILER_GO)
		read_go_stack(steps, &dwarf);
	return dwarf;
}
