/* Signals on their way to the target: our own traps, faults in moved code, and all the rest.
 *
 * No handler ever finds that it interrupted sonde's code. A signal that comes there is blocked and
 * sent on, so that the kernel queues it again and nothing is lost if we die; the end of the hook
 * unblocks it. */
#include <string.h>

#include "daemon/engine/private.h"
#include "tracer/signal_frames.h"
#include "tracer/status.h"

enum {
	FAULTS_KEPT = 16,
	WARY_STOPS = 32,
	FORESEEING_THREADS = 32, /* with more, it would make each fork too dear */
	FIRST_QUEUED_SIGNAL = 32,
};

static void take_bare_trap(struct tracee *tracee, const siginfo_t *info, uint64_t seen_ticks);

static bool take_our_trap(struct tracee *tracee, const siginfo_t *info, uint64_t seen_ticks)
{
	struct probes *probes = probes_of(tracee);
	struct cpu *cpu = tracee_cpu(tracee);
	uint64_t door = probes_trap_at(probes, cpu_pc(cpu) - TRAP_SIZE);

	/* An int3 brings out a SIGTRAP that was already pending, in the place of its own. */
	bool was_pending = info->si_code != SI_KERNEL;

	if (!door)
		return false;
	if (was_pending && !tracee->blocks_trap) {
		if (settle_is_past_trap(probes, cpu)) {
			cpu_pc(cpu) -= TRAP_SIZE; /* it runs again after the handler */
			tracee->cpu_changed = true;
		}
		return false;
	}
	if (probes->is_bare) {
		take_bare_trap(tracee, info, seen_ticks);
		return true;
	}
	cpu_pc(cpu) = door;
	tracee->cpu_changed = true;
	if (tracee->block && !tracee->process->muted && settle_is_at_hook(probes, door))
		tracee->block->shown.block->trapped_at_ticks = seen_ticks;
	sigtrap_repair(tracee, was_pending);
	return true;
}

static bool is_fault(const siginfo_t *info)
{
	int signal = info->si_signo;

	return info->si_code > 0 && (signal == SIGSEGV || signal == SIGBUS || signal == SIGILL ||
	                             signal == SIGFPE || signal == SIGTRAP);
}

static void remember_fault(struct tracee *tracee, struct fault fault)
{
	for (size_t i = 0; i < tracee->faults.count; i++)
		if (tracee->faults.items[i].sp == fault.sp || tracee->faults.count == FAULTS_KEPT)
			vec_swap_remove(&tracee->faults, i);
	vec_push(&tracee->faults, fault);
}

/* Shows the handler the original address. signals_on_return maps it back. */
static void translate_fault(struct tracee *tracee, siginfo_t *info)
{
	struct cpu *cpu = tracee_cpu(tracee);
	struct fault fault = {.pc = cpu_pc(cpu), .sp = cpu_sp(cpu)};

	if (!settle_translate(probes_of(tracee), &fault.pc, &fault.sp, &fault.after_hooks) ||
	    fault.pc == cpu_pc(cpu))
		return;
	if ((uintptr_t)info->si_addr == cpu_pc(cpu)) {
		info->si_addr = (void *)fault.pc;
		stop_set_info(tracee->tid, info);
	}
	cpu_pc(cpu) = fault.pc;
	cpu_sp(cpu) = fault.sp;
	tracee->cpu_changed = true;
	hold_settle(tracee);
	remember_fault(tracee, fault);
}

void signals_on_handler(struct tracee *tracee)
{
	vec_foreach (fault, &tracee->faults) {
		if (!fault->in_handler)
			fault->altstack = signal_frames_altstack(&probes_of(tracee)->memory,
			                                         cpu_sp(tracee_cpu(tracee)));
		fault->in_handler = true;
	}
	sigtrap_on_handler(tracee);
}

/* A handler may also step over the instruction that faulted, or into the window in another way. */
void signals_on_return(struct tracee *tracee)
{
	struct cpu *cpu = tracee_cpu(tracee);
	bool after_hooks = false;

	for (size_t i = 0; i < tracee->faults.count; i++) {
		const struct fault *fault = &tracee->faults.items[i];

		if (fault->sp - cpu_sp(cpu) >
		    sizeof(uint64_t)) /* Go's handler makes a call there */
			continue;
		after_hooks = fault->after_hooks && fault->pc == cpu_pc(cpu);
		vec_swap_remove(&tracee->faults, i);
		break;
	}
	uint64_t pc = probes_redirect(probes_of(tracee), cpu_pc(cpu), after_hooks);

	if (after_hooks && probes_of(tracee)->is_bare)
		tracee->hooked_at = pc;
	tracee->cpu_changed |= pc != cpu_pc(cpu);
	cpu_pc(cpu) = pc;
}

/* A real-time signal that is queued again goes behind those that came after it. So `owed` has the
 * true order of what each thread has taken and not been given, and each delivery takes its first.
 * One from the process's queue may come back to another thread, which is given it instead. */
static bool keeps_order(const siginfo_t *info)
{
	return info->si_signo >= FIRST_QUEUED_SIGNAL && info->si_code != SI_TIMER &&
	       info->si_code != SI_TKILL;
}

/* Returns the thread that first took it. */
static pid_t note_arrival(const struct tracee *tracee, const siginfo_t *info)
{
	struct process *process = tracee->process;
	struct queued_signal *found = NULL;

	vec_foreach (queued, &process->requeued)
		if (!memcmp(&queued->info, info, sizeof(*info)) && // NOLINT: no padding
		    (!found || queued->taker == tracee->tid))
			found = queued;
	if (!found) {
		vec_push(&process->owed, (struct queued_signal){tracee->tid, *info});
		return tracee->tid;
	}
	pid_t taker = found->taker;

	vec_swap_remove(&process->requeued, (size_t)(found - process->requeued.items));
	return taker;
}

static void take_first_owed(struct tracee *tracee, pid_t taker, siginfo_t *info)
{
	struct process *process = tracee->process;

	vec_foreach (owed, &process->owed) {
		if (owed->taker != taker || owed->info.si_signo != info->si_signo)
			continue;
		*info = owed->info;
		memmove(owed, owed + 1, (size_t)(vec_last(&process->owed) - owed) * sizeof(*owed));
		process->owed.count--;
		stop_set_info(tracee->tid, info);
		return;
	}
}

bool signals_are_owed(const struct tracee *tracee)
{
	vec_foreach (owed, &tracee->process->owed)
		if (owed->taker == tracee->tid)
			return true;
	return false;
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
	struct probes *probes = probes_of(tracee);
	uint64_t at = tracee->slot + SLOT_DEFERRED, deferred;

	if (!tracee->slot || tracee->slot == probes->residence.config.slots ||
	    !memory_read(&probes->memory, at, &deferred, sizeof(deferred)))
		return false;
	deferred |= SIGNAL_BIT(signal);
	tracee->has_deferred = true;
	memory_write(&probes->memory, at, &deferred, sizeof(deferred));
	tracee_flush(tracee);
	return stop_set_mask(tracee->tid, stop_get_mask(tracee->tid) | SIGNAL_BIT(signal));
}

/* Whether the thread is about to take a signal that only a traced process is ever sent. */
static bool will_take_ignored(const struct tracee *tracee)
{
	const uint64_t by_default = SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGURG) |
	                            SIGNAL_BIT(SIGWINCH) | SIGNAL_BIT(SIGCONT);
	struct status status;

	return status_read(tracee->tid, &status) &&
	       (status.pending & ~status.blocked &
	        (status.ignored | (by_default & ~status.caught)));
}

static void make_wary(const struct tracee *tracee)
{
	vec_foreach (other, &tracee->process->threads) {
		(*other)->wary_stops = WARY_STOPS;
		if (*other != tracee && !(*other)->stopped && !(*other)->watched)
			stop_interrupt((*other)->tid);
	}
}

/* A signal for the process wakes another thread while this one is stopped. If this one then takes
 * it, the other's call fails with EINTR and no stop, unless we have asked for one. Such signals
 * come in bursts, and not all can be seen coming, so the next few calls stop too. */
void signals_before_resume(struct tracee *tracee)
{
	struct process *process = tracee->process;

	if (process->threads.count == 1 || process->tracks_trap)
		return;
	if (!stop_has_shared_signal(tracee->tid)) {
		process->is_roused = false;
	} else if (!process->is_roused && will_take_ignored(tracee)) {
		process->is_roused = true;
		make_wary(tracee);
	}
}

/* A child's end is the one such signal that can be foreseen, which leaves no race at all. */
void signals_expect_child(struct tracee *parent)
{
	const struct process *process = parent->process;
	struct status status;

	if (process->threads.count > 1 && process->threads.count <= FORESEEING_THREADS &&
	    !process->tracks_trap && status_read(parent->tid, &status) &&
	    !(status.caught & SIGNAL_BIT(SIGCHLD)))
		make_wary(parent);
}

static void deliver(struct tracee *tracee, const siginfo_t *info)
{
	struct process *process = tracee->process;

	if (!process->muted)
		vec_foreach (analysis, &engine_of(tracee)->analyses)
			if (analysis->signal)
				analysis->signal(analysis->context, tracee, info);
	if (!residence_holds(&probes_of(tracee)->residence, cpu_pc(&tracee->cpu)))
		tracee->cpu_changed |=
		        restart_mend(&tracee->restart, &tracee->cpu, &probes_of(tracee)->memory,
		                     tracee->tid, info->si_signo);
	tracee->may_be_in_handler = true;
	process->is_roused = false;
	tracee->entering_handler = process->tracks_trap || tracee->faults.count;
	if (info->si_signo == SIGTRAP)
		sigtrap_deliver(tracee, info);
	else
		hold_resume(tracee, info->si_signo);
}

static void take_bare_trap(struct tracee *tracee, const siginfo_t *info, uint64_t seen_ticks)
{
	siginfo_t next;

	if (!bare_on_trap(tracee, seen_ticks, &next))
		return;
	stop_set_info(tracee->tid, next.si_signo ? &next : info);
	if (!next.si_signo) {
		sigtrap_repair(tracee, info->si_code != SI_KERNEL);
		return;
	}
	if (is_fault(&next) && tracee->hooked_at) { /* which holds only if the handler returns */
		tracee->hooked_at = 0;
		remember_fault(tracee, (struct fault){.pc = cpu_pc(&tracee->cpu),
		                                      .sp = cpu_sp(&tracee->cpu),
		                                      .after_hooks = true});
	}
	if (tracee->blocks_trap)
		stop_set_mask(tracee->tid, stop_get_mask(tracee->tid) | SIGNAL_BIT(SIGTRAP));
	deliver(tracee, &next);
}

void signals_on_stop(struct tracee *tracee, int signal)
{
	uint64_t seen_ticks = engine_ticks(engine_of(tracee));
	struct cpu *cpu = tracee_cpu(tracee);
	siginfo_t info = {.si_signo = signal};

	stop_get_info(tracee->tid, &info);
	if (signal == SIGTRAP && take_our_trap(tracee, &info, seen_ticks))
		return;
	if (is_fault(&info) && settle_absorb_fault(probes_of(tracee), cpu)) {
		tracee->cpu_changed = true;
		hold_resume(tracee, 0);
		return;
	}
	if (signal == SIGBUS && is_fault(&info) &&
	    residence_holds(&probes_of(tracee)->residence, (uintptr_t)info.si_addr) &&
	    shared_arena_mend(&engine_of(tracee)->shared)) {
		hold_resume(tracee, 0);
		return;
	}
	pid_t taker = keeps_order(&info) ? note_arrival(tracee, &info) : 0;

	if (is_fault(&info)) {
		translate_fault(tracee, &info);
	} else if (signal != SIGSTOP) {
		enum settling settling = hold_settle(tracee);
		bool must_wait = settling == SETTLE_RUN || settling == SETTLE_STEP;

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
		take_first_owed(tracee, taker, &info);
	deliver(tracee, &info);
}
