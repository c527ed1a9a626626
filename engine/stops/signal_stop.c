/* Signals on their way to the target: our own traps, faults in moved code, and all the rest.
 *
 * No handler ever finds that it interrupted sonde's code. A signal that comes there is blocked and
 * sent on, so that the kernel queues it again and nothing is lost if we die; the end of the hook
 * unblocks it. */
#include "engine/private.h"
#include "tracer/proc/status.h"

static bool is_fault(const siginfo_t *info)
{
	int signal = info->si_signo;

	return info->si_code > 0 && (signal == SIGSEGV || signal == SIGBUS || signal == SIGILL ||
	                             signal == SIGFPE || signal == SIGTRAP);
}

/* Queued again, a signal of job control would undo an opposite one that was sent after it. So one
 * with no handler is delivered where the thread stands, and one that is overtaken is dropped, as
 * the kernel would have done a moment earlier. Returns the signal, or 0. */
static int screen_job_control(const struct tracee *tracee, int signal, bool *has_handler)
{
	const uint64_t stops = SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) |
	                       SIGNAL_BIT(SIGTTOU);
	struct status status;

	if ((signal != SIGCONT && !(stops & SIGNAL_BIT(signal))) ||
	    !status_read(tracee->tid, &status))
		return signal;
	*has_handler = status.caught & SIGNAL_BIT(signal);
	return status.pending & (signal == SIGCONT ? stops : SIGNAL_BIT(SIGCONT)) ? 0 : signal;
}

static bool defer(struct tracee *tracee, int signal)
{
	struct patch_set *patch_set = patch_set_of(tracee);
	uint64_t at = tracee->slot + SLOT_DEFERRED, deferred;

	if (!tracee->slot || tracee->slot == patch_set->agent_mapping.config.slots ||
	    !memory_read(&patch_set->memory, at, &deferred, sizeof(deferred)))
		return false;
	confinement_refresh(tracee);
	deferred |= SIGNAL_BIT(signal);
	tracee->has_deferred = true;
	memory_write(&patch_set->memory, at, &deferred, sizeof(deferred));
	tracee_flush(tracee);
	return stop_set_mask(tracee->tid, stop_get_mask(tracee->tid) | SIGNAL_BIT(signal));
}

static void deliver(struct tracee *tracee, const siginfo_t *info)
{
	struct process *process = tracee->process;

	if (!process->muted)
		vec_foreach (analysis, &engine_of(tracee)->analyses)
			if (analysis->signal)
				analysis->signal(analysis->context, tracee, info);
	if (!agent_mapping_holds(&patch_set_of(tracee)->agent_mapping, cpu_pc(&tracee->cpu)))
		waits_mend(tracee, info->si_signo);
	lookouts_on_signal(tracee, info->si_signo);
	tracee->may_be_in_handler = true;
	contexts_note_signal(tracee);
	process->is_roused = false;
	tracee->entering_handler = process->tracks_trap || tracee->faults.count;
	if (info->si_signo == SIGTRAP)
		sigtrap_deliver(tracee, info);
	else
		hold_resume(tracee, info->si_signo);
}

static void take_agentless_trap(struct tracee *tracee, const siginfo_t *info, uint64_t seen_ticks)
{
	siginfo_t next;

	if (!agentless_on_trap(tracee, seen_ticks, &next))
		return;
	stop_set_info(tracee->tid, next.si_signo ? &next : info);
	if (!next.si_signo) {
		sigtrap_repair(tracee, info->si_code != SI_KERNEL);
		return;
	}
	if (is_fault(&next) && tracee->hooked_at) { /* which holds only if the handler returns */
		tracee->hooked_at = 0;
		faults_remember(tracee, (struct fault){.pc = cpu_pc(&tracee->cpu),
		                                       .sp = cpu_sp(&tracee->cpu),
		                                       .after_hooks = true});
	}
	if (tracee->blocks_trap)
		stop_set_mask(tracee->tid, stop_get_mask(tracee->tid) | SIGNAL_BIT(SIGTRAP));
	deliver(tracee, &next);
}

static bool take_our_trap(struct tracee *tracee, const siginfo_t *info, uint64_t seen_ticks)
{
	struct patch_set *patch_set = patch_set_of(tracee);
	struct cpu *cpu = tracee_cpu(tracee);
	uint64_t door = patch_set_trap_at(patch_set, cpu_pc(cpu) - TRAP_SIZE);

	/* An int3 brings out a SIGTRAP that was already pending, in the place of its own. */
	bool was_pending = info->si_code != SI_KERNEL;

	if (!door)
		return false;
	if (was_pending && !tracee->blocks_trap) {
		if (leave_probe_is_past_trap(patch_set, cpu)) {
			cpu_pc(cpu) -= TRAP_SIZE; /* it runs again after the handler */
			tracee->cpu_changed = true;
		}
		return false;
	}
	if (patch_set->is_agentless) {
		take_agentless_trap(tracee, info, seen_ticks);
		return true;
	}
	cpu_pc(cpu) = door;
	tracee->cpu_changed = true;
	if (tracee->block && !tracee->process->muted && leave_probe_is_at_hook(patch_set, door))
		tracee->block->block->trapped_at_ticks = seen_ticks;
	sigtrap_repair(tracee, was_pending);
	return true;
}

void signals_on_stop(struct tracee *tracee, int signal)
{
	uint64_t seen_ticks = engine_ticks(engine_of(tracee));
	struct cpu *cpu = tracee_cpu(tracee);
	siginfo_t info = {.si_signo = signal};

	stop_get_info(tracee->tid, &info);
	if (signal == SIGTRAP && take_our_trap(tracee, &info, seen_ticks))
		return;
	if (is_fault(&info) && leave_probe_absorb_fault(patch_set_of(tracee), cpu)) {
		tracee->cpu_changed = true;
		hold_resume(tracee, 0);
		return;
	}
	if (signal == SIGBUS && is_fault(&info) &&
	    agent_mapping_holds(&patch_set_of(tracee)->agent_mapping, (uintptr_t)info.si_addr) &&
	    shared_arena_mend(&engine_of(tracee)->shared)) {
		hold_resume(tracee, 0);
		return;
	}
	pid_t taker = order_is_kept(&info) ? order_note_arrival(tracee, &info) : 0;

	if (is_fault(&info)) {
		faults_translate(tracee, &info);
	} else if (signal != SIGSTOP) {
		enum leaving settling = hold_leave_probe(tracee);
		bool must_wait = settling == LEAVE_RUN || settling == LEAVE_STEP;

		if (must_wait && !screen_job_control(tracee, signal, &must_wait)) {
			hold_resume(tracee, 0);
			return;
		}
		if (must_wait && defer(tracee, signal)) {
			if (taker)
				vec_push(&tracee->process->requeued,
				         (struct queued_signal){taker, info});
			hold_resume(tracee, signal);
			return;
		}
	}
	if (taker)
		order_take_first(tracee, taker, &info);
	deliver(tracee, &info);
}
