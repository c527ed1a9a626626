/* x86-64's side of breakpoints/code/instruction.h. */
#pragma once

enum {
	LONGEST_INSTRUCTION = 15,
	SHORT_JUMP_SIZE = 2,
	OPCODE_INT3 = 0xcc,
	OPCODE_CALL = 0xe8,
	OPCODE_JUMP = 0xe9,
	OPCODE_SHORT_JUMP = 0xeb,
};
