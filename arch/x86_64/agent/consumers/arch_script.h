/* x86-64's side of agent/consumers/script_machine.h. Freestanding. */
#pragma once
#include <stdbool.h>

#include "agent/registers.h"

/* uregs[index], which is laid out as ptrace's registers are. Those that are not kept read 0. */
static inline bool script_register(const struct registers *regs, uint64_t index, uint64_t *value)
{
	enum {
		NONE = X86_REGISTERS,
		USER_SS = 0x2b, /* the selectors that every 64-bit thread has */
		USER_CS = 0x33
	};
	static const uint8_t order[] = {
	        X86_R15,   X86_R14, X86_R13, X86_R12, X86_RBP, X86_RBX, X86_R11, X86_R10, X86_R9,
	        X86_R8,    X86_RAX, X86_RCX, X86_RDX, X86_RSI, X86_RDI, NONE,    X86_RIP, USER_CS,
	        X86_FLAGS, X86_RSP, USER_SS, NONE,    NONE,    NONE,    NONE,    NONE};

	if (index >= sizeof(order))
		return false;
	if (order[index] < NONE)
		*value = regs->value[order[index]];
	else
		*value = order[index] == NONE ? 0 : order[index];
	return true;
}

static inline void script_set_place(struct registers *regs, uint64_t pc, uint64_t sp)
{
	regs->value[X86_RIP] = pc;
	regs->value[X86_RSP] = sp;
}

static inline void script_set_result(struct registers *regs, uint64_t value)
{
	regs->value[X86_RAX] = value;
}

#define SCRIPT_VECTOR(n)                                                                           \
	case n:                                                                                    \
		__asm__ volatile("movq %%xmm" #n ", %0" : "=r"(value));                            \
		break

/* The low half of a vector register. The agent uses none, so they are as the target left them. */
static inline uint64_t script_vector(uint64_t number)
{
	uint64_t value = 0;

	switch (number) {
		SCRIPT_VECTOR(0);
		SCRIPT_VECTOR(1);
		SCRIPT_VECTOR(2);
		SCRIPT_VECTOR(3);
		SCRIPT_VECTOR(4);
		SCRIPT_VECTOR(5);
		SCRIPT_VECTOR(6);
		SCRIPT_VECTOR(7);
		SCRIPT_VECTOR(8);
		SCRIPT_VECTOR(9);
		SCRIPT_VECTOR(10);
		SCRIPT_VECTOR(11);
		SCRIPT_VECTOR(12);
		SCRIPT_VECTOR(13);
		SCRIPT_VECTOR(14);
		SCRIPT_VECTOR(15);
	}
	return value;
}

/* Linux keeps the CPU's number as the limit of a segment, for the vDSO's getcpu. */
static inline uint32_t script_cpu(void)
{
	uint32_t limit = 0;

	__asm__ volatile("lsl %1, %0" : "+r"(limit) : "r"(0x7b) : "cc");
	return limit & 0xfff;
}

/* Assembly may call a function with the direction flag set, and only the general path clears it.
 * A string instruction shows that flag more quickly than pushf. */
static inline bool script_may_run_frameless(const void *readable)
{
	const char *moved = readable;
	char byte;

	__asm__ volatile("lodsb" : "+S"(moved), "=a"(byte));
	return moved > (const char *)readable;
}

/* Only for code that uses thread-local storage itself, so that the block is there. */
static inline uint64_t script_thread_pointer(void)
{
	uint64_t pointer;

	__asm__ volatile("mov %%fs:0, %0" : "=r"(pointer));
	return pointer;
}
