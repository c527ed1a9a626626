/* The registers, by the numbers that DWARF gives them.
 *
 * A port supplies enum dwarf_register, with REGISTER_PC, REGISTER_SP, REGISTER_GENERAL_COUNT,
 * DWARF_REGISTER_COUNT and DWARF_NO_REGISTER; and ARGUMENT_REGISTER_COUNT. */
#pragma once
#include "symbols/arch_registers.h"

/* Those that carry a call's first integers and pointers, in order. */
extern const unsigned char argument_registers[ARGUMENT_REGISTER_COUNT];

const char *register_name(unsigned number); /* of a general register only */
