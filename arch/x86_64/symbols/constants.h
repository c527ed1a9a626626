/* Follows constants through the registers, from each instruction to the next in memory. */
#pragma once
#include "arch/x86_64/symbols/decoding.h"

enum {
	GENERAL_REGISTERS = 16,
	NOT_GENERAL = GENERAL_REGISTERS,
};

struct constant {
	enum {
		VALUE_UNKNOWN,
		VALUE_CONSTANT,
		VALUE_ARGUMENT,  /* what a register held at the start of the function */
		VALUE_LOADED,    /* from memory, where unoptimised code keeps its arguments */
		VALUE_INHERITED, /* what the register `number` held where a jump came in */
	} kind;
	uint64_t number;
};

struct constants {
	struct constant registers[GENERAL_REGISTERS];
};

struct constants constants_begin(void); /* at the start of a function */

/* Returns the register that the instruction writes as its first operand, or NOT_GENERAL. */
unsigned constants_follow(struct constants *constants, const struct decoding *at);
