/* Renumbers registers, from the agent's order to DWARF's. */
#include "stacks/stacks.h"

#include "agent/registers.h"

struct unwind_registers stack_registers(const struct registers *registers)
{
	static const uint8_t order[REGISTER_GENERAL_COUNT] = {
	        X86_RAX, X86_RDX, X86_RCX, X86_RBX, X86_RSI, X86_RDI, X86_RBP, X86_RSP, X86_R8,
	        X86_R9,  X86_R10, X86_R11, X86_R12, X86_R13, X86_R14, X86_R15, X86_RIP};
	struct unwind_registers out = {.known = UNWIND_ALL_REGISTERS};

	for (size_t i = 0; i < REGISTER_GENERAL_COUNT; i++)
		out.value[i] = registers->value[order[i]];
	return out;
}
