/* The registers, by the numbers that DWARF gives them. */
#pragma once

enum dwarf_register {
	DWARF_RAX,
	DWARF_RDX,
	DWARF_RCX,
	DWARF_RBX,
	DWARF_RSI,
	DWARF_RDI,
	DWARF_RBP,
	DWARF_RSP,
	DWARF_R8,
	DWARF_R9,
	DWARF_R10,
	DWARF_R11,
	DWARF_R12,
	DWARF_R13,
	DWARF_R14,
	DWARF_R15,
	DWARF_RIP,
	DWARF_XMM0,
	DWARF_XMM15 = DWARF_XMM0 + 15,
	DWARF_REGISTER_COUNT,
	DWARF_NO_REGISTER = 0xff,

	/* For code that need not know the processor. */
	REGISTER_PC = DWARF_RIP,
	REGISTER_SP = DWARF_RSP,
	REGISTER_FRAME = DWARF_RBP,
	REGISTER_RESULT = DWARF_RAX,
	REGISTER_GENERAL_COUNT = DWARF_XMM0,
};

enum {
	ARGUMENT_REGISTER_COUNT = 6
};

/* Those that carry a call's first integers and pointers, in order. */
extern const unsigned char argument_registers[ARGUMENT_REGISTER_COUNT];

const char *register_name(unsigned number); /* "rdi"; of a general register only */
