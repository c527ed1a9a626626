/* Telling the daemon of a system call that it must see, just before the thread makes it. */
#include "agent/tripwires.h"

#include <asm/unistd.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/ptrace.h>
#include <linux/sched.h>

#include "agent/private.h"

/* For how many system calls the thread is then to stop. */
enum {
	THIS_CALL = 4, /* with a few to spare, for a signal handler's */
	FEW_CALLS = 32,
};

static bool may_install_filter(uint64_t number, uint64_t first)
{
	return number == __NR_seccomp ||
	       (number == __NR_prctl && (uint32_t)first == PR_SET_SECCOMP);
}

uint64_t tripwires_calls_to_watch(uint64_t number, uint64_t first)
{
	uint32_t request = (uint32_t)first;

	if (number == __NR_prctl && request == PR_SET_NO_NEW_PRIVS)
		return FEW_CALLS; /* a filter comes next, perhaps not through libc */
	bool matters =
	        may_install_filter(number, first) || number == __NR_execve ||
	        number == __NR_execveat || (number == __NR_clone && (first & CLONE_UNTRACED)) ||
	        (number == __NR_prctl && request == PR_SET_PTRACER) ||
	        (number == __NR_ptrace && (request == PTRACE_TRACEME || request == PTRACE_ATTACH ||
	                                   request == PTRACE_SEIZE));

	return matters ? THIS_CALL : 0;
}

static bool is_in(const struct code_owner *owner, uint64_t addr)
{
	return addr - owner->start < owner->end - owner->start;
}

/* What a loader maps gets its own tripwires, and a known JIT's code makes no system calls. */
static uint64_t judge_mapping(uint64_t protection, uint64_t caller)
{
	const struct code_owners *owners = &agent_config.code_owners;

	return (protection & PROT_EXEC) && !owners->has_other && !is_in(&owners->loader, caller) &&
	                       !is_in(&owners->jit, caller)
	               ? TRIPWIRE_NEW_CODE
	               : 0;
}

static uint64_t caller_of(const struct registers *regs)
{
	return agent_peek(return_address_place(registers_sp(regs)));
}

static uint64_t judge(enum tripwire tripwire, const struct registers *regs)
{
	switch (tripwire) {
	case TRIPWIRE_PTRACE:
		return tripwires_calls_to_watch(__NR_ptrace, registers_argument(regs, 0));
	case TRIPWIRE_PRCTL:
		return tripwires_calls_to_watch(__NR_prctl, registers_argument(regs, 0));
	case TRIPWIRE_MAPPING:
		return judge_mapping(registers_argument(regs, 2), caller_of(regs));
	case TRIPWIRE_SYSCALL:
		if (call_changes_mapping((uint32_t)registers_argument(regs, 0)))
			return judge_mapping(registers_argument(regs, 3), caller_of(regs));
		return tripwires_calls_to_watch((uint32_t)registers_argument(regs, 0),
		                                registers_argument(regs, 1));
	case TRIPWIRE_CLONE:
		return tripwires_calls_to_watch(__NR_clone, registers_argument(regs, 2));
	case TRIPWIRE_OWN_CALL:
		if (call_changes_mapping((uint32_t)registers_syscall_number(regs)))
			return judge_mapping(registers_syscall_argument(regs, 2),
			                     registers_pc(regs));
		return may_install_filter((uint32_t)registers_syscall_number(regs),
		                          registers_syscall_argument(regs, 0))
		               ? THIS_CALL
		               : 0;
	case TRIPWIRE_EXEC:
		return THIS_CALL;
	default:
		return FEW_CALLS;
	}
}

static void ask_to_watch(const struct hit *hit, uint64_t calls)
{
	if (calls)
		agent_ask_instance(hit, INSTANCE_ENGINE, ASK_WATCH_CALLS, (uint64_t[4]){calls});
	if (calls == TRIPWIRE_NEW_CODE)
		unmaps_lose_sight();
}

void tripwires_consume(const struct hit *hit, const struct consumer *consumer)
{
	if (tripwire_is_on_unmap(consumer))
		unmaps_consume(hit->regs, consumer->id);
	else
		ask_to_watch(hit, judge(consumer->id, hit->regs));
}

void tripwires_fire_muted(struct slot *slot, struct saved *saved)
{
	static const struct kept unsaved;
	const struct site *site = site_at(saved_site(saved));
	struct registers regs;
	const struct hit hit = {.thread = slot->block, .regs = &regs};

	for (unsigned i = 0; i < site->consumer_count; i++) {
		const struct consumer *consumer = &site->consumers[i].wanted;

		if (!consumer_is_tripwire(consumer))
			continue;
		machine_registers(saved, &unsaved, site->address, &regs);
		tripwires_consume(&hit, consumer);
	}
}
