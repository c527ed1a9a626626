#include "engine/stops/syscall_stop.h"

#include <errno.h>
#include <sys/syscall.h>

#include "engine/concerns/confinement.h"
#include "engine/concerns/faults.h"
#include "engine/concerns/handlers.h"
#include "engine/concerns/ignored_signals.h"
#include "engine/concerns/interrupted_calls.h"
#include "engine/concerns/sigtrap.h"
#include "engine/concerns/step_aside.h"
#include "engine/concerns/tripwires.h"
#include "engine/concerns/unfollowed.h"
#include "engine/stops/agentless.h"
#include "engine/stops/lifetime.h"
#include "engine/stops/resume.h"

static bool are_reported(const struct tracee *tracee)
{
	if (!tracee->process->muted && !tracee->process->launched)
		vec_foreach (analysis, &engine_of(tracee)->analyses)
			if (analysis->system_call && views_show(tracee->process, analysis))
				return true;
	return false;
}

bool syscall_stop_is_needed(const struct tracee *tracee)
{
	return tracee->process->sigtrap.is_tracked || tracee->stops_for_ignored ||
	       tracee->faults.count || tracee->handlers.calls_to_return ||
	       tracee->tripwires.calls_to_watch || tracee->process->unfollowed.calls_to_watch ||
	       tracee->restart.deadline_ns || tracee->restart.transfer_stub || are_reported(tracee);
}

static void report(struct tracee *tracee)
{
	if (are_reported(tracee))
		vec_foreach (analysis, &engine_of(tracee)->analyses)
			if (analysis->system_call && views_show(tracee->process, analysis))
				analysis->system_call(analysis->context, tracee,
				                      &tracee->syscall.call);
}

void tracee_override(struct tracee *tracee, int64_t result)
{
	tracee->syscall.is_overridden = true;
	tracee->syscall.override = result;
}

/* This and on_exit_stop are true if the thread is still to be resumed. */
static bool on_entry(struct tracee *tracee, const struct cpu *cpu)
{
	struct thread_syscall *own = &tracee->syscall;
	long number = (long)cpu_syscall(cpu);

	if (own->is_interrupted) {
		own->is_interrupted = false;
		if (cpu_pc(cpu) == own->pc &&
		    (number == own->call.number || number == SYS_restart_syscall))
			return true;
		own->call.returning = true; /* a handler runs, and the call is over */
		own->call.result = -EINTR;
		report(tracee);
	}
	if (number != SYS_rt_sigreturn)
		faults_forget_abandoned(tracee);
	*own = (struct thread_syscall){.call.number = number, .pc = cpu_pc(cpu), .is_inside = true};
	cpu_syscall_arguments(cpu, own->call.args);
	report(tracee);
	if (own->is_overridden) { /* a filter would see the number -1 too, and might kill for it */
		cpu_syscall(tracee_change_cpu(tracee)) = SYS_getpid;
		return true;
	}
	sigtrap_before_call(tracee);
	confinement_before_call(tracee);
	step_aside_before_call(tracee);
	if (!unfollowed_before_call(tracee))
		return true;
	lifetime_drop(tracee);
	return false;
}

static bool on_exit_stop(struct tracee *tracee, const struct cpu *cpu)
{
	struct thread_syscall *own = &tracee->syscall;
	bool was_skipped = own->is_overridden;

	if (tracee->step_aside.is_call_postponed) {
		step_aside_rewind_postponed(tracee);
		own->is_inside = false;
		return true;
	}
	if (interrupted_calls_mend(tracee, 0))
		stop_interrupt(tracee->tid); /* so that the kernel looks at the new result */
	if (!own->is_inside)
		return true;
	own->is_interrupted = cpu_will_restart(cpu);
	own->pc = cpu_pc(cpu);
	if (own->is_interrupted)
		return true;
	own->is_inside = false;
	if (own->call.number == SYS_rt_sigreturn && tracee->faults.count &&
	    faults_on_return(tracee))
		agentless_on_fault_return(tracee);
	faults_after_call(tracee);
	own->call.returning = true;
	own->call.result = was_skipped ? own->override : (int64_t)cpu_result(cpu);
	if (!was_skipped) {
		tripwires_after_call(tracee);
		handlers_after_call(tracee);
		confinement_after_call(tracee);
		if (step_aside_after_call(tracee)) {
			lifetime_drop(tracee);
			return false;
		}
	}
	report(tracee);
	if (own->is_overridden) {
		cpu_result(tracee_change_cpu(tracee)) = (uint64_t)own->override;
		cpu_syscall(tracee_change_cpu(tracee)) = UINT64_MAX;
	}
	if (!was_skipped)
		sigtrap_after_call(tracee);
	return is_stopped(tracee);
}

void syscall_stop_handle(struct tracee *tracee)
{
	const struct cpu *cpu = tracee_cpu(tracee);

	ignored_signals_on_syscall_stop(tracee);
	if (is_in_agent(tracee, cpu_pc(cpu)) ||
	    (stop_is_syscall_entry(tracee->tid) ? on_entry : on_exit_stop)(tracee, cpu))
		resume_thread(tracee, 0);
}
