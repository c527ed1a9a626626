/* x86-64's side of agent/registers.h. Freestanding. */
#pragma once
#include <stdint.h>

/* In the order of their encodings, after which come the two that have none. */
enum register_number {
	X86_RAX,
	X86_RCX,
	X86_RDX,
	X86_RBX,
	X86_RSP,
	X86_RBP,
	X86_RSI,
	X86_RDI,
	X86_R8,
	X86_R9,
	X86_R10,
	X86_R11,
	X86_R12,
	X86_R13,
	X86_R14,
	X86_R15,
	X86_RIP,
	X86_FLAGS,
	X86_REGISTERS,
};

enum {
	REGISTER_ARGUMENTS = 6,
	FLOAT_ARGUMENTS = 8,
	SAVED_REGISTERS = 12, /* up to r11, since Go passes arguments in nine of them */
	SAVED_SP = 7
};

/* The instruction pointer is the probed instruction's original address. */
struct registers {
	uint64_t value[X86_REGISTERS];
};

/* A call's arguments as they were at its entry. */
struct saved_arguments {
	uint64_t general[SAVED_REGISTERS]; /* by DWARF's numbers */
	uint64_t floats[FLOAT_ARGUMENTS];  /* the low halves of xmm0 to xmm7 */
};

static inline uint64_t saved_arguments_sp(const struct saved_arguments *arguments)
{
	return arguments->general[SAVED_SP];
}

/* For a general register, or for rip. */
static inline uint8_t register_from_dwarf(unsigned dwarf)
{
	static const uint8_t first[] = {X86_RAX, X86_RDX, X86_RCX, X86_RBX,
	                                X86_RSI, X86_RDI, X86_RBP, X86_RSP};

	return dwarf < X86_R8 ? first[dwarf] : (uint8_t)dwarf;
}

static inline uint64_t registers_argument(const struct registers *regs, unsigned n)
{
	static const uint8_t order[REGISTER_ARGUMENTS] = {X86_RDI, X86_RSI, X86_RDX,
	                                                  X86_RCX, X86_R8,  X86_R9};

	return regs->value[order[n]];
}

static inline uint64_t registers_syscall_number(const struct registers *regs)
{
	return regs->value[X86_RAX];
}

static inline uint64_t registers_syscall_argument(const struct registers *regs, unsigned n)
{
	return n == 3 ? regs->value[X86_R10] : registers_argument(regs, n);
}

/* Both take the stack pointer as it is at a function's entry, and again at its exits. */
static inline uint64_t return_address_place(uint64_t sp)
{
	return sp;
}

static inline uint64_t stack_argument_place(uint64_t sp, uint64_t n)
{
	return sp + sizeof(uint64_t) * (n + 1);
}

static inline uint64_t registers_result(const struct registers *regs)
{
	return regs->value[X86_RAX];
}

static inline uint64_t registers_sp(const struct registers *regs)
{
	return regs->value[X86_RSP];
}

static inline uint64_t registers_frame_pointer(const struct registers *regs)
{
	return regs->value[X86_RBP];
}

static inline uint64_t registers_pc(const struct registers *regs)
{
	return regs->value[X86_RIP];
}

static inline void registers_set_pc(struct registers *regs, uint64_t pc)
{
	regs->value[X86_RIP] = pc;
}

static inline uint64_t registers_goroutine(const struct registers *regs)
{
	return regs->value[X86_R14];
}
