/* What sampling needs to know about x86-64. */
#include "sampler/private.h"

#include <asm/perf_regs.h>
#include <string.h>

#include "base/macros.h"
#include "tracer/proc/layout.h"

enum {
	SETUP_SIZE_MAX = 48, /* of the code between loading the number and the call */
	MOVE_TO_EAX = 0xb8,
	MOVE_SIZE = 5,
	REX_B = 0x41, /* makes that a move to %r8d */
	SYSTEM_CALL_LIMIT = 512,
};

/* rax to rip, and r8 to r15. */
const uint64_t perf_register_mask = ((1 << (PERF_REG_X86_IP + 1)) - 1) | 0xff << PERF_REG_X86_R8;

struct unwind_registers perf_unwind_registers(const uint64_t *values)
{
	static const uint8_t order[] = {DWARF_RAX, DWARF_RBX, DWARF_RCX, DWARF_RDX, DWARF_RSI,
	                                DWARF_RDI, DWARF_RBP, DWARF_RSP, DWARF_RIP, DWARF_R8,
	                                DWARF_R9,  DWARF_R10, DWARF_R11, DWARF_R12, DWARF_R13,
	                                DWARF_R14, DWARF_R15};
	struct unwind_registers out = {.known = UNWIND_ALL_REGISTERS};

	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		out.value[order[i]] = values[i];
	return out;
}

/* Looks back for "mov $NUMBER, %eax". */
long system_call_before(const struct layout *layout, uint64_t pc)
{
	const struct layout_object *object = layout_find(layout, pc);
	uint8_t code[SETUP_SIZE_MAX];
	uint32_t number;

	if (!object || !object->image ||
	    !image_read(object->image, pc - object->bias - sizeof(code), code, sizeof(code)))
		return SAMPLE_NO_SYSTEM_CALL;
	for (size_t at = sizeof(code) - MOVE_SIZE - 1; at-- > 1;) {
		memcpy(&number, code + at + 1, sizeof(number));
		if (code[at] == MOVE_TO_EAX && code[at - 1] != REX_B && number < SYSTEM_CALL_LIMIT)
			return number;
	}
	return SAMPLE_NO_SYSTEM_CALL;
}
