/* The SIGTRAP handler that keeps a target alive if the daemon dies while a trap is planted. */
#include <asm/signal.h>
#include <asm/unistd.h>

#include "agent/private.h"

enum {
	INFO_CODE = 2, /* the word of a siginfo that holds si_code */
	CODE_KERNEL = 0x80,
};

/* The daemon may have died just after it pointed the thread at the trampoline. */
static bool resume_after_our_trap(uint64_t *pc)
{
	for (uint64_t i = 0; i < agent_config.journal_count; i++) {
		const struct journal_record *record = &agent_config.journal[i];

		if (record->kind == RECORD_PATCH && record->value &&
		    (record->addr == *pc - TRAP_PC_OFFSET || record->value == *pc)) {
			*pc = record->value;
			return true;
		}
	}
	return false;
}

uint64_t agent_take_trap(int signal, const int32_t *info, uint64_t *context)
{
	const struct kernel_sigaction *own = &agent_config.own_trap;

	if (info[INFO_CODE] == CODE_KERNEL && resume_after_our_trap(&context[CONTEXT_PC]))
		return 0;
	if (own->handler > (uintptr_t)SIG_IGN) {
		uint64_t mask = context[CONTEXT_MASK] | own->mask |
		                (own->flags & SA_NODEFER ? 0 : UINT64_C(1) << (signal - 1));

		machine_syscall(__NR_rt_sigprocmask, SIG_SETMASK, (uintptr_t)&mask, 0, 8);
		return own->handler;
	}
	if (!own->handler || info[INFO_CODE] > 0) { /* the signal would have killed the target */
		struct kernel_sigaction fatal = {0};

		machine_syscall(__NR_rt_sigaction, (uint64_t)signal, (uintptr_t)&fatal, 0, 8);
		machine_syscall(__NR_tgkill, (uint64_t)machine_syscall(__NR_getpid, 0, 0, 0, 0),
		                (uint64_t)machine_syscall(__NR_gettid, 0, 0, 0, 0),
		                (uint64_t)signal, 0);
	}
	return 0;
}
