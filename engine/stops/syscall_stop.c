/* Stops at system calls: for the analyses that want them, and while the engine must see some. */
#include <errno.h>
#include <sys/syscall.h>

#include "engine/private.h"

static bool are_reported(const struct tracee *tracee)
{
	if (!tracee->process->muted && !tracee->process->launched)
		vec_foreach (analysis, &engine_of(tracee)->analyses)
			if (analysis->system_call)
				return true;
	return false;
}

bool syscalls_are_watched(const struct tracee *tracee)
{
	return tracee->process->tracks_trap || tracee->wary_stops || tracee->faults.count ||
	       tracee->calls_to_watch || tracee->process->escort.calls ||
	       tracee->restart.deadline_ns || tracee->restart.transfer_stub || are_reported(tracee);
}

static void report(struct tracee *tracee)
{
	if (are_reported(tracee))
		vec_foreach (analysis, &engine_of(tracee)->analyses)
			if (analysis->system_call)
				analysis->system_call(analysis->context, tracee, &tracee->call);
}

void tracee_override(struct tracee *tracee, int64_t result)
{
	tracee->call_overridden = true;
	tracee->override = result;
}

/* Each of these two is true if the thread is still to be resumed. */
static bool on_entry(struct tracee *tracee, struct cpu *cpu)
{
	long number = (long)cpu_syscall(cpu);

	if (tracee->call_interrupted) {
		tracee->call_interrupted = false;
		if (cpu_pc(cpu) == tracee->call_pc &&
		    (number == tracee->call.number || number == SYS_restart_syscall))
			return true;
		tracee->call.returning = true; /* a handler runs, and the call is over */
		tracee->call.result = -EINTR;
		report(tracee);
	}
	if (number != SYS_rt_sigreturn)
		faults_forget_abandoned(tracee);
	tracee->call = (struct system_call){.number = number};
	cpu_syscall_arguments(cpu, tracee->call.args);
	tracee->call_pc = cpu_pc(cpu);
	tracee->in_call = true;
	tracee->call_overridden = false;
	report(tracee);
	if (tracee->call_overridden) { /* a filter would see -1 too, and might kill for it */
		cpu_syscall(cpu) = SYS_getpid;
		tracee->cpu_changed = true;
		return true;
	}
	sigtrap_before_syscall(tracee);
	return lookouts_before_call(tracee);
}

static bool on_exit_stop(struct tracee *tracee, struct cpu *cpu)
{
	if (tracee->is_call_postponed) {
		aside_resume_postponed(tracee);
		return true;
	}
	if (waits_mend(tracee, 0))
		stop_interrupt(tracee->tid); /* so that the kernel looks at the new result */
	if (!tracee->in_call)
		return true;
	tracee->call_interrupted = cpu_will_restart(cpu);
	tracee->call_pc = cpu_pc(cpu);
	if (tracee->call_interrupted)
		return true;
	bool skipped = tracee->call_overridden;

	tracee->in_call = false;
	if (tracee->call.number == SYS_rt_sigreturn && tracee->faults.count)
		faults_on_return(tracee);
	tracee->call.returning = true;
	tracee->call.result = skipped ? tracee->override : (int64_t)cpu_result(cpu);
	if (!skipped && !lookouts_after_call(tracee))
		return false;
	report(tracee);
	if (tracee->call_overridden) {
		cpu_result(cpu) = (uint64_t)tracee->override;
		cpu_syscall(cpu) = UINT64_MAX;
		tracee->cpu_changed = true;
	}
	return skipped || sigtrap_after_syscall(tracee);
}

void syscalls_on_stop(struct tracee *tracee)
{
	struct cpu *cpu = tracee_cpu(tracee);

	tracee->wary_stops -= tracee->wary_stops > 0;
	if (!agent_mapping_holds(&patch_set_of(tracee)->agent_mapping, cpu_pc(cpu)) &&
	    !(stop_is_syscall_entry(tracee->tid) ? on_entry : on_exit_stop)(tracee, cpu))
		return;
	hold_resume(tracee, 0);
}
