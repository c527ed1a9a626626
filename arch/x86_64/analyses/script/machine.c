#include "analyses/script/machine.h"

#include <seccomp.h>

#include "agent/registers.h"
#include "agent/site.h"
#include "symbols/registers.h"

const unsigned char go_argument_registers[GO_ARGUMENT_REGISTER_COUNT] = {
        DWARF_RAX, DWARF_RBX, DWARF_RCX, DWARF_RDI, DWARF_RSI,
        DWARF_R8,  DWARF_R9,  DWARF_R10, DWARF_R11};

bool machine_register(unsigned dwarf, uint8_t *number)
{
	if (dwarf == DWARF_NO_REGISTER)
		*number = NO_REGISTER;
	else if (dwarf <= DWARF_RIP)
		*number = register_from_dwarf(dwarf);
	return dwarf == DWARF_NO_REGISTER || dwarf <= DWARF_RIP;
}

int machine_vector(unsigned dwarf)
{
	return dwarf >= DWARF_XMM0 && dwarf <= DWARF_XMM15 ? (int)(dwarf - DWARF_XMM0) : -1;
}

const uint32_t machine_narrow_calls = SCMP_ARCH_X86;
