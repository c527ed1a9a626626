#include "engine/concerns/faults.h"

#include "breakpoints/patch/leave_probe.h"
#include "engine/concerns/parking.h"
#include "tracer/signal_frames.h"

enum {
	FAULTS_KEPT = 16,
	SAME_STACK_BYTES = 8 << 20,
};

void faults_remember(struct tracee *tracee, struct fault fault)
{
	for (size_t i = 0; i < tracee->faults.count; i++)
		if (tracee->faults.items[i].sp == fault.sp || tracee->faults.count == FAULTS_KEPT)
			vec_swap_remove(&tracee->faults, i);
	vec_push(&tracee->faults, fault);
}

void faults_translate(struct tracee *tracee, siginfo_t *info)
{
	const struct cpu *cpu = tracee_cpu(tracee);
	struct fault fault = {.pc = cpu_pc(cpu), .sp = cpu_sp(cpu)};

	if (!leave_probe_translate(patch_set_of(tracee), &fault.pc, &fault.sp,
	                           &fault.after_hooks) ||
	    fault.pc == cpu_pc(cpu))
		return;
	if ((uintptr_t)info->si_addr == cpu_pc(cpu)) {
		info->si_addr = (void *)fault.pc;
		stop_set_info(tracee->tid, info);
	}
	cpu_pc(tracee_change_cpu(tracee)) = fault.pc;
	cpu_sp(tracee_change_cpu(tracee)) = fault.sp;
	parking_leave_probe(tracee);
	faults_remember(tracee, fault);
}

void faults_inherit(struct tracee *child, const struct tracee *parent)
{
	child->faults = parent->faults;
	vec_unshare(&child->faults);
}

void faults_on_handler(struct tracee *tracee)
{
	vec_foreach (fault, &tracee->faults) {
		if (!fault->in_handler)
			fault->altstack = signal_frames_altstack(&patch_set_of(tracee)->memory,
			                                         cpu_sp(tracee_cpu(tracee)));
		fault->in_handler = true;
	}
}

/* A handler may also step over the instruction that faulted, or into the window in another way. */
bool faults_on_return(struct tracee *tracee)
{
	const struct cpu *cpu = tracee_cpu(tracee);
	bool after_hooks = false;

	for (size_t i = 0; i < tracee->faults.count; i++) {
		const struct fault *fault = &tracee->faults.items[i];

		/* Go's handler pushes one word, so that the thread returns into a call. */
		if (fault->sp - cpu_sp(cpu) > sizeof(uint64_t))
			continue;
		after_hooks = fault->after_hooks && fault->pc == cpu_pc(cpu);
		vec_swap_remove(&tracee->faults, i);
		break;
	}
	uint64_t pc = patch_set_redirect(patch_set_of(tracee), cpu_pc(cpu), after_hooks);

	if (pc != cpu_pc(cpu))
		cpu_pc(tracee_change_cpu(tracee)) = pc;
	return after_hooks;
}

void faults_forget_abandoned(struct tracee *tracee)
{
	uint64_t sp = cpu_sp(tracee_cpu(tracee));

	for (size_t i = 0; i < tracee->faults.count; i++) {
		const struct fault *fault = &tracee->faults.items[i];

		if (sp - fault->sp < SAME_STACK_BYTES &&
		    sp - (uintptr_t)fault->altstack.ss_sp >= fault->altstack.ss_size &&
		    !(stop_get_mask(tracee->tid) & (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) |
		                                    SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE))))
			vec_swap_remove(&tracee->faults, i);
	}
}
