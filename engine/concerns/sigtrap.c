/* SIGTRAP's handler and mask, while an int3 is planted.
 *
 * The agent's handler stands in for the target's, so that an int3 does no harm once we are dead.
 * The target must not notice, and an int3 makes the kernel unblock a blocked SIGTRAP and reset its
 * handler. So its threads stop at system calls, and both are tracked and put back. */
#include <sys/syscall.h>

#include "agent/machine.h"
#include "breakpoints/patch/agent_image.h"
#include "engine/private.h"
#include "tracer/proc/status.h"

enum {
	FLAG_RESTORER = 0x04000000,
	HANDLER_IGNORE = 1,
};

static struct kernel_sigaction stand_in(const struct process *process)
{
	const struct agent_mapping *agent_mapping = &process->space->patch_set.agent_mapping;
	const struct kernel_sigaction *own = &process->own_trap;
	struct kernel_sigaction action = {
	        agent_mapping->config.on_trap, SA_SIGINFO | SA_ONSTACK | SA_RESTART | FLAG_RESTORER,
	        agent_mapping->agent + agent_labels()->restorer, UINT64_MAX};

	if (own->handler > HANDLER_IGNORE) {
		action.flags = (own->flags | SA_SIGINFO) & ~(uint64_t)SA_RESETHAND;
		action.restorer = own->restorer;
	}
	return action;
}

static bool install(struct injection *injection, struct process *process)
{
	struct patch_set *patch_set = &process->space->patch_set;
	struct kernel_sigaction action =
	        process->wraps_trap ? stand_in(process) : process->own_trap;

	if (process->wraps_trap && !process->borrower) {
		patch_set->agent_mapping.config.own_trap = process->own_trap;
		agent_mapping_update(&patch_set->agent_mapping, &patch_set->memory, own_trap);
	}
	return injection &&
	       memory_write(&patch_set->memory, injection->scratch, &action, sizeof(action)) &&
	       !inject(injection, SYS_rt_sigaction, SIGTRAP, injection->scratch, 0,
	               sizeof(action.mask));
}

static struct tracee *held_thread(const struct process *process)
{
	vec_foreach (tracee, &process->threads)
		if ((*tracee)->held)
			return *tracee;
	return NULL;
}

static void warn_if_blocked(struct tracee *tracee)
{
	struct engine *engine = engine_of(tracee);

	if (!tracee->blocks_trap || engine->warned_blocked || tracee->process->muted)
		return;
	engine->warned_blocked = true;
	engine_warn(engine, tracee->process->pid,
	            "thread %d blocks SIGTRAP and some probes are int3: it could die if sonde were "
	            "killed with SIGKILL (any other way of ending is safe)",
	            tracee->tid);
}

static void note_mask(struct tracee *tracee)
{
	tracee->blocks_trap = stop_get_mask(tracee->tid) & SIGNAL_BIT(SIGTRAP);
}

void sigtrap_begin(struct injector *injector)
{
	vec_foreach (each, &injector->space->processes) {
		struct process *process = *each;
		struct tracee *held = held_thread(process);

		if (process->tracks_trap || !held)
			continue;
		injector_end(injector);
		vec_foreach (tracee, &process->threads) {
			note_mask(*tracee);
			warn_if_blocked(*tracee);
		}
		struct injection *injection = injector_use(injector, held, NULL);

		process->tracks_trap = true;
		process->own_trap = (struct kernel_sigaction){0};
		if (!injection ||
		    inject(injection, SYS_rt_sigaction, SIGTRAP, 0, injection->scratch,
		           sizeof(uint64_t)) ||
		    !memory_read(injection->memory, injection->scratch, &process->own_trap,
		                 sizeof(process->own_trap)))
			continue;
		process->wraps_trap =
		        !process->borrower && !injector->space->patch_set.is_agentless;
		install(injection, process);
	}
}

void sigtrap_end_in(struct injector *injector, struct tracee *tracee)
{
	struct process *process = tracee->process;
	bool wrapped = process->wraps_trap;

	process->tracks_trap = process->wraps_trap = false;
	if (wrapped && !install(injector_use(injector, tracee, NULL), process))
		process->space->patch_set.pinned = true; /* the stand-in is still its handler */
}

void sigtrap_end(struct injector *injector)
{
	vec_foreach (process, &injector->space->processes) {
		struct tracee *held = held_thread(*process);

		if (held)
			sigtrap_end_in(injector, held);
	}
}

/* From any stop. Afterwards the thread is in a quiet one, unless this returns false. */
static bool reinstall(struct tracee *tracee, int signal)
{
	struct injector injector = {.space = space_of(tracee)};

	tracee_flush(tracee);
	struct stop stop = stop_make_quiet(tracee->tid, signal);

	tracee->has_cpu = false;
	tracee->stopped = stop.kind == STOP_QUIET;
	if (!tracee->stopped)
		return false;
	tracee->group_stopped = stop.value;
	install(injector_use(&injector, tracee, NULL), tracee->process);
	injector_end(&injector);
	return tracee->stopped;
}

static void reinstall_and_go_on(struct tracee *tracee, int signal)
{
	if (!reinstall(tracee, signal))
		return;
	tracee->owes_group_stop = tracee->group_stopped;
	hold_resume(tracee, 0);
}

void sigtrap_repair(struct tracee *tracee, bool requeue)
{
	const struct process *process = tracee->process;
	bool ignored = !process->wraps_trap && process->own_trap.handler == HANDLER_IGNORE;
	int signal = requeue ? SIGTRAP : 0;

	warn_if_blocked(tracee);
	if (tracee->blocks_trap) {
		tracee_flush(tracee);
		stop_set_mask(tracee->tid, stop_get_mask(tracee->tid) | SIGNAL_BIT(SIGTRAP));
	}
	if (ignored || (tracee->blocks_trap && (process->wraps_trap || process->own_trap.handler)))
		reinstall_and_go_on(tracee, signal);
	else
		hold_resume(tracee, signal);
}

static bool lets_through(struct process *process, const siginfo_t *info)
{
	struct patch_set *patch_set = &process->space->patch_set;

	if (!process->wraps_trap || process->own_trap.handler > HANDLER_IGNORE)
		return true;
	if (process->own_trap.handler == HANDLER_IGNORE && info->si_code <= 0)
		return false;

	/* It is fatal. The stand-in must not take it for one of ours at the same address. */
	patch_set->agent_mapping.config.journal_count = 0;
	if (!process->borrower)
		agent_mapping_update(&patch_set->agent_mapping, &patch_set->memory, journal_count);
	return true;
}

/* Leaves the thread in a stop that is still to be dealt with, and mends what an int3 has done.
 * One that is in a system call will stop at its end anyway. */
static void keep_from_trapping(struct tracee *tracee)
{
	if (!tracee->blocks_trap || tracee->stopped || tracee->exiting || tracee->in_vfork ||
	    (tracee->in_call && !tracee->call_interrupted))
		return;
	if (stop_peek(tracee->tid).kind == STOP_NONE)
		stop_interrupt(tracee->tid);
	for (;;) {
		struct stop stop = stop_await(tracee->tid);

		if (stop.kind == STOP_QUIET ? !stop_has_queued_trap(stop.tid)
		                            : stop.kind != STOP_SIGNAL || stop.value != SIGTRAP)
			return;
		pump_stop(engine_of(tracee), stop);
		if (stop.kind == STOP_SIGNAL)
			return;
	}
}

/* From the moment that a thread with SIGTRAP blocked hits an int3 until we mend that, the process
 * has no handler. So no such thread runs until this one has entered it. */
void sigtrap_deliver(struct tracee *tracee, const siginfo_t *info)
{
	struct process *process = tracee->process;

	if (!process->tracks_trap || process->own_trap.handler <= HANDLER_IGNORE ||
	    process->threads.count == 1 || process->delivers_trap) {
		hold_resume(tracee, lets_through(process, info) ? SIGTRAP : 0);
		return;
	}
	process->delivers_trap = true;
	for (size_t i = 0; i < process->threads.count; i++)
		keep_from_trapping(process->threads.items[i]);
	hold_resume(tracee, SIGTRAP);
	stop_await(tracee->tid);
	process->delivers_trap = false;
}

static bool is_trap_action(const struct tracee *tracee)
{
	return tracee->process->tracks_trap && tracee->call.number == SYS_rt_sigaction &&
	       (int)tracee->call.args[0] == SIGTRAP;
}

void sigtrap_before_syscall(struct tracee *tracee)
{
	if (is_trap_action(tracee) && tracee->call.args[1])
		memory_read(&patch_set_of(tracee)->memory, tracee->call.args[1],
		            &tracee->next_trap_action, sizeof(tracee->next_trap_action));
}

bool sigtrap_after_syscall(struct tracee *tracee)
{
	struct process *process = tracee->process;
	const struct system_call *call = &tracee->call;

	if (process->tracks_trap &&
	    (call->number == SYS_rt_sigprocmask || call->number == SYS_rt_sigreturn))
		note_mask(tracee);
	if (!is_trap_action(tracee) || call->result)
		return true;
	if (call->args[2] && process->wraps_trap)
		memory_write(&process->space->patch_set.memory, call->args[2], &process->own_trap,
		             sizeof(process->own_trap));
	if (!call->args[1])
		return true;
	process->own_trap = tracee->next_trap_action;
	process->wraps_trap = process->wraps_trap && !process->borrower;
	if (!process->wraps_trap)
		return true;
	reinstall_and_go_on(tracee, 0);
	return false;
}

/* The stand-in would do the same, but a signal or a hold could find the thread inside it. */
static void enter_own_handler(struct tracee *tracee)
{
	struct process *process = tracee->process;
	struct kernel_sigaction *own = &process->own_trap;
	uint64_t mask, context = cpu_sp(&tracee->cpu) + sizeof(uint64_t);

	if (!memory_read(&process->space->patch_set.memory, context + CONTEXT_MASK * sizeof(mask),
	                 &mask, sizeof(mask)))
		return;
	cpu_pc(&tracee->cpu) = own->handler;
	tracee->cpu_changed = true;
	tracee_flush(tracee);
	stop_set_mask(tracee->tid,
	              mask | own->mask | (own->flags & SA_NODEFER ? 0 : SIGNAL_BIT(SIGTRAP)));
	if (own->flags & SA_RESETHAND) {
		own->handler = 0;
		install(NULL, process);
	}
}

void sigtrap_on_handler(struct tracee *tracee)
{
	struct process *process = tracee->process;

	tracee->entering_handler = false;
	if (process->wraps_trap && process->own_trap.handler > HANDLER_IGNORE &&
	    cpu_pc(tracee_cpu(tracee)) == process->space->patch_set.agent_mapping.config.on_trap)
		enter_own_handler(tracee);
	note_mask(tracee);
}

bool sigtrap_after_fork(struct tracee *tracee)
{
	struct status status;

	tracee->process->doubts_trap = false;
	return !tracee->process->wraps_trap || !status_read(tracee->tid, &status) ||
	       (status.caught & SIGNAL_BIT(SIGTRAP)) || reinstall(tracee, 0);
}

/* An exec keeps a signal ignored, but resets the stand-in like any handler. */
void sigtrap_after_exec(struct tracee *tracee)
{
	struct process *process = tracee->process;
	bool was_ignored = process->wraps_trap && process->own_trap.handler == HANDLER_IGNORE;

	process->tracks_trap = process->wraps_trap = false;
	process->own_trap = (struct kernel_sigaction){.handler = HANDLER_IGNORE};
	if (was_ignored)
		reinstall(tracee, 0);
}
