/* A stopped thread's registers. Only the thread that traces it may read or write them.
 *
 * A port supplies struct cpu, and these, of which the first six can be assigned to:
 *   cpu_pc, cpu_sp, cpu_result
 *   cpu_syscall          the system call's number, which is negative outside one
 *   cpu_slot             the register through which the agent finds the thread's slot
 *   cpu_thread_pointer
 *   cpu_is_64_bit
 *   cpu_trap_address     where a trap is, given the pc that its SIGTRAP shows
 *   cpu_handler_context  the ucontext of a thread at a signal handler's first instruction
 *   cpu_repeat_syscall   has a thread make again the call whose stops showed that pc
 *   cpu_is_syscall_code  whether SYSCALL_SIZE bytes are the instruction that makes one
 *   CPU_AUDIT_ARCH       how a seccomp filter knows the processor
 *   SYSCALL_ARGUMENTS */
#pragma once
#include "base/abi.h"
#include "tracer/arch_cpu.h"

/* The results that a system call leaves for the kernel to see when it is to be restarted. */
enum {
	RESTART_SYS = -512,
	RESTART_NO_INTERRUPT = -513,
	RESTART_NO_HANDLER = -514, /* unless a handler runs, when it becomes EINTR */
	RESTART_BLOCK = -516,
};

/* Both return false if the thread is gone or not stopped. */
bool cpu_read(pid_t tid, struct cpu *cpu);
bool cpu_write(pid_t tid, const struct cpu *cpu);

static inline bool cpu_will_restart(const struct cpu *cpu)
{
	int64_t result = (int64_t)cpu_result(cpu);

	return (int64_t)cpu_syscall(cpu) >= 0 &&
	       (result == RESTART_BLOCK || (result <= RESTART_SYS && result >= RESTART_NO_HANDLER));
}

void cpu_syscall_arguments(const struct cpu *cpu, uint64_t out[SYSCALL_ARGUMENTS]);
