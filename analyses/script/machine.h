/* What the providers need to know of the processor. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Turns an enum dwarf_register into the agent's number. False if the agent does not keep it. */
bool machine_register(unsigned dwarf, uint8_t *number);

/* Which vector register that is; -1 if it is none. */
int machine_vector(unsigned dwarf);

/* The registers, as enum dwarf_register, that carry a Go function's first arguments. */
enum {
	GO_ARGUMENT_REGISTER_COUNT = 9
};
extern const unsigned char go_argument_registers[GO_ARGUMENT_REGISTER_COUNT];

/* libseccomp's number for the system calls of 32-bit programs. */
extern const uint32_t machine_narrow_calls;
