#include "kernel/stacks/machine.h"

#include <string.h>

#include "base/macros.h"
#include "base/strings.h"

struct unwind_registers kernel_saved_registers(const uint64_t *words)
{
	static const uint8_t order[] = {
	        DWARF_R15,         DWARF_R14, DWARF_R13,         DWARF_R12,         DWARF_RBP,
	        DWARF_RBX,         DWARF_R11, DWARF_R10,         DWARF_R9,          DWARF_R8,
	        DWARF_RAX,         DWARF_RCX, DWARF_RDX,         DWARF_RSI,         DWARF_RDI,
	        DWARF_NO_REGISTER, DWARF_RIP, DWARF_NO_REGISTER, DWARF_NO_REGISTER, DWARF_RSP};
	struct unwind_registers out = {.known = UNWIND_ALL_REGISTERS};

	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		if (order[i] != DWARF_NO_REGISTER)
			out.value[order[i]] = words[i];
	return out;
}

bool kernel_function_enters_interrupt(const char *name)
{
	return starts_with(name, "asm_sysvec_") || !strcmp(name, "asm_common_interrupt");
}
