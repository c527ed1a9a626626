/* x86-64's side of tracer/cpu.h. */
#pragma once
#include <linux/audit.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/user.h>

#define CPU_AUDIT_ARCH AUDIT_ARCH_X86_64 /* how a seccomp filter knows the processor */

enum {
	SYSCALL_SIZE = 2,
	SYSCALL_ARGUMENTS = 6,
	TRAP_SIZE = 1,
	TRAP_BYTE = 0xcc,
	CODE_SEGMENT_64 = 0x33,
};

struct cpu {
	struct user_regs_struct regs;
};

#define cpu_pc(cpu) ((cpu)->regs.rip)
#define cpu_sp(cpu) ((cpu)->regs.rsp)
#define cpu_result(cpu) ((cpu)->regs.rax)
#define cpu_syscall(cpu) ((cpu)->regs.orig_rax) /* negative outside one */
#define cpu_slot(cpu) ((cpu)->regs.gs_base)
#define cpu_thread_pointer(cpu) ((cpu)->regs.fs_base)

static inline bool cpu_is_64_bit(const struct cpu *cpu)
{
	return cpu->regs.cs == CODE_SEGMENT_64;
}

/* The sixteen general registers in the order of their encodings, then rip and the flags. */
void cpu_general_registers(const struct cpu *cpu, uint64_t out[18]);

/* A trap leaves the pc after its instruction. */
static inline uint64_t cpu_trap_address(uint64_t pc)
{
	return pc - TRAP_SIZE;
}

/* The ucontext lies above the handler's return address. */
static inline uint64_t cpu_handler_context(const struct cpu *cpu)
{
	return cpu_sp(cpu) + sizeof(uint64_t);
}

static inline bool cpu_is_syscall_code(const uint8_t bytes[SYSCALL_SIZE])
{
	return bytes[0] == 0x0f && bytes[1] == 0x05;
}

static inline void cpu_repeat_syscall(struct cpu *cpu, uint64_t pc, long number)
{
	cpu_pc(cpu) = pc - SYSCALL_SIZE;
	cpu_result(cpu) = (uint64_t)number;
	cpu_syscall(cpu) = UINT64_MAX;
}
