#include "tracer/cpu.h"

#include <string.h>
#include <sys/ptrace.h>

bool cpu_read(pid_t tid, struct cpu *cpu)
{
	return ptrace(PTRACE_GETREGS, tid, NULL, &cpu->regs) == 0;
}

bool cpu_write(pid_t tid, const struct cpu *cpu)
{
	return ptrace(PTRACE_SETREGS, tid, NULL, &cpu->regs) == 0;
}

void cpu_syscall_arguments(const struct cpu *cpu, uint64_t out[SYSCALL_ARGUMENTS])
{
	const struct user_regs_struct *r = &cpu->regs;
	const uint64_t values[] = {r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9};

	memcpy(out, values, sizeof(values));
}

void cpu_general_registers(const struct cpu *cpu, uint64_t out[18])
{
	const struct user_regs_struct *r = &cpu->regs;
	const uint64_t values[] = {r->rax, r->rcx, r->rdx, r->rbx, r->rsp, r->rbp,
	                           r->rsi, r->rdi, r->r8,  r->r9,  r->r10, r->r11,
	                           r->r12, r->r13, r->r14, r->r15, r->rip, r->eflags};

	memcpy(out, values, sizeof(values));
}
