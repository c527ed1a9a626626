/* A stopped thread's registers. */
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
	RED_ZONE_SIZE = 128,
	CODE_SEGMENT_64 = 0x33,

	/* What a system call leaves for the kernel to see when it is to be restarted. */
	RESTART_SYS = -512,
	RESTART_NO_INTERRUPT = -513,
	RESTART_NO_HANDLER = -514, /* unless a handler runs, when it becomes EINTR */
	RESTART_BLOCK = -516,
};

struct cpu {
	struct user_regs_struct regs;
};

bool cpu_read(pid_t tid, struct cpu *cpu);
bool cpu_write(pid_t tid, const struct cpu *cpu);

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

static inline bool cpu_will_restart(const struct cpu *cpu)
{
	int64_t result = (int64_t)cpu_result(cpu);

	return (int64_t)cpu_syscall(cpu) >= 0 &&
	       (result == RESTART_BLOCK || (result <= RESTART_SYS && result >= RESTART_NO_HANDLER));
}

void cpu_syscall_arguments(const struct cpu *cpu, uint64_t out[SYSCALL_ARGUMENTS]);

/* The sixteen general registers in the order of their encodings, then rip and the flags. */
void cpu_general_registers(const struct cpu *cpu, uint64_t out[18]);
