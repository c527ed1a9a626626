/* x86-64's side of breakpoints/code/instruction.h. */
#pragma once
#include <stdint.h>

enum {
	LONGEST_INSTRUCTION = 15,
	LONGEST_PLT_ENTRY = 3,
	CODE_ALIGNMENT = 16,
	JUMP_REACH = INT32_MAX,
	SHORT_JUMP_SIZE = 2,
	SHORT_REACH = 128, /* of a short jump, from its end */
	OPCODE_INT3 = 0xcc,
	OPCODE_CALL = 0xe8,
	OPCODE_JUMP = 0xe9,
	OPCODE_SHORT_JUMP = 0xeb,
};
