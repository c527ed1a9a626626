/* Renumbers registers, from the agent's order to DWARF's. */
#include "stacks/stacks.h"

#include "agent/registers.h"
#include "stacks/unwind_private.h"

const unsigned unwind_frame_pointer = DWARF_RBP;

struct unwind_registers stack_registers(const struct registers *registers)
{
	struct unwind_registers out = {.known = UNWIND_ALL_REGISTERS};

	for (unsigned i = 0; i < REGISTER_GENERAL_COUNT; i++)
		out.value[i] = registers->value[register_from_dwarf(i)];
	return out;
}
