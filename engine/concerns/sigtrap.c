#include "engine/concerns/sigtrap.h"

#include <sys/syscall.h>

#include "agent/machine.h"
#include "breakpoints/patch/agent_image.h"
#include "engine/concerns/hold.h"
#include "engine/concerns/injector.h"
#include "tracer/proc/status.h"

enum {
	FLAG_RESTORER = 0x04000000,
	HANDLER_IGNORE = 1,
};

static struct kernel_sigaction stand_in(const struct process *process)
{
	const struct agent_mapping *agent_mapping = &process->space->patch_set.agent_mapping;
	const struct kernel_sigaction *own = &process->sigtrap.own;
	struct kernel_sigaction action = {
	        agent_mapping->config.on_trap, SA_SIGINFO | SA_ONSTACK | SA_RESTART | FLAG_RESTORER,
	        agent_mapping->agent + agent_labels()->restorer, UINT64_MAX};

	if (own->handler > HANDLER_IGNORE) {
		action.flags = (own->flags | SA_SIGINFO) & ~(uint64_t)SA_RESETHAND;
		action.restorer = own->restorer;
	}
	return action;
}

/* Sets the action that the process should have now. With no injection, it only tells the agent. */
static bool install(struct injection *injection, struct process *process)
{
	struct patch_set *patch_set = &process->space->patch_set;
	struct kernel_sigaction action =
	        process->sigtrap.has_stand_in ? stand_in(process) : process->sigtrap.own;

	if (process->sigtrap.has_stand_in && !process->borrows_space) {
		patch_set->agent_mapping.config.own_trap = process->sigtrap.own;
		agent_mapping_update(&patch_set->agent_mapping, &patch_set->memory, own_trap);
	}
	return injection &&
	       memory_write(&patch_set->memory, injection->scratch, &action, sizeof(action)) &&
	       !inject(injection, SYS_rt_sigaction, SIGTRAP, injection->scratch, 0,
	               sizeof(action.mask));
}

static void warn_if_blocked(struct tracee *tracee)
{
	struct engine *engine = engine_of(tracee);

	if (!tracee->sigtrap.is_blocked || engine->warned.blocked_sigtrap || tracee->process->muted)
		return;
	engine->warned.blocked_sigtrap = true;
	engine_warn(engine, tracee->process->pid,
	            "thread %d blocks SIGTRAP and some probes are int3: it could die if sonde were "
	            "killed with SIGKILL (any other way of ending is safe)",
	            tracee->tid);
}

static void note_mask(struct tracee *tracee)
{
	tracee->sigtrap.is_blocked = stop_get_mask(tracee->tid) & SIGNAL_BIT(SIGTRAP);
}

void sigtrap_begin(struct injector *injector)
{
	vec_foreach (each, &injector->space->processes) {
		struct process *process = *each;
		struct tracee *held = process_held_thread(process);

		if (process->sigtrap.is_tracked || !held)
			continue;
		injector_end(injector);
		vec_foreach (tracee, &process->threads) {
			note_mask(*tracee);
			warn_if_blocked(*tracee);
		}
		struct injection *injection = injector_use(injector, held, NULL);

		process->sigtrap.is_tracked = true;
		process->sigtrap.own = (struct kernel_sigaction){0};
		if (!injection ||
		    inject(injection, SYS_rt_sigaction, SIGTRAP, 0, injection->scratch,
		           sizeof(uint64_t)) ||
		    !memory_read(injection->memory, injection->scratch, &process->sigtrap.own,
		                 sizeof(process->sigtrap.own)))
			continue;
		process->sigtrap.has_stand_in =
		        !process->borrows_space && !injector->space->patch_set.is_agentless;
		install(injection, process);
	}
}

void sigtrap_end_in(struct injector *injector, struct tracee *tracee)
{
	struct process *process = tracee->process;
	bool had_stand_in = process->sigtrap.has_stand_in;

	process->sigtrap.is_tracked = process->sigtrap.has_stand_in = false;
	if (had_stand_in && !install(injector_use(injector, tracee, NULL), process))
		process->space->patch_set.pinned = true; /* the stand-in is still its handler */
}

void sigtrap_end(struct injector *injector)
{
	vec_foreach (process, &injector->space->processes) {
		struct tracee *held = process_held_thread(*process);

		if (held)
			sigtrap_end_in(injector, held);
	}
}

/* From any stop. Afterwards the thread is in a quiet one, unless it has been killed. */
static void reinstall(struct tracee *tracee, int signal)
{
	struct injector injector = {.space = space_of(tracee)};

	if (tracee_make_quiet(tracee, signal))
		install(injector_use(&injector, tracee, NULL), tracee->process);
	injector_end(&injector);
}

/* That quiet stop may have been a group stop, to which the thread must then come back. */
static void reinstall_before_resume(struct tracee *tracee, int signal)
{
	reinstall(tracee, signal);
	if (is_stopped(tracee))
		hold_owe_group_stop(tracee, tracee->group_stopped);
}

void sigtrap_restore_mask(struct tracee *tracee)
{
	if (!tracee->sigtrap.is_blocked)
		return;
	tracee_flush(tracee);
	stop_set_mask(tracee->tid, stop_get_mask(tracee->tid) | SIGNAL_BIT(SIGTRAP));
}

int sigtrap_repair(struct tracee *tracee, int signal)
{
	const struct process_sigtrap *sigtrap = &tracee->process->sigtrap;
	bool was_ignored = !sigtrap->has_stand_in && sigtrap->own.handler == HANDLER_IGNORE;
	bool was_blocked =
	        tracee->sigtrap.is_blocked && (sigtrap->has_stand_in || sigtrap->own.handler);

	warn_if_blocked(tracee);
	sigtrap_restore_mask(tracee);
	if (!was_ignored && !was_blocked)
		return signal;
	reinstall_before_resume(tracee, signal);
	return 0;
}

bool sigtrap_is_caught(const struct process *process)
{
	return process->sigtrap.is_tracked && process->sigtrap.own.handler > HANDLER_IGNORE;
}

bool sigtrap_lets_through(struct process *process, const siginfo_t *info)
{
	struct patch_set *patch_set = &process->space->patch_set;

	if (!process->sigtrap.has_stand_in || process->sigtrap.own.handler > HANDLER_IGNORE)
		return true;
	if (process->sigtrap.own.handler == HANDLER_IGNORE && info->si_code <= 0)
		return false;

	/* The signal is fatal, so the stand-in must not mistake it for a trap of ours. */
	patch_set->agent_mapping.config.journal_count = 0;
	if (!process->borrows_space)
		agent_mapping_update(&patch_set->agent_mapping, &patch_set->memory, journal_count);
	return true;
}

static bool is_trap_action(const struct tracee *tracee)
{
	return tracee->process->sigtrap.is_tracked &&
	       tracee->syscall.call.number == SYS_rt_sigaction &&
	       (int)tracee->syscall.call.args[0] == SIGTRAP;
}

void sigtrap_before_call(struct tracee *tracee)
{
	if (is_trap_action(tracee) && tracee->syscall.call.args[1])
		memory_read(&patch_set_of(tracee)->memory, tracee->syscall.call.args[1],
		            &tracee->sigtrap.next_action, sizeof(tracee->sigtrap.next_action));
}

void sigtrap_after_call(struct tracee *tracee)
{
	struct process_sigtrap *sigtrap = &tracee->process->sigtrap;
	const struct system_call *call = &tracee->syscall.call;

	if (sigtrap->is_tracked &&
	    (call->number == SYS_rt_sigprocmask || call->number == SYS_rt_sigreturn))
		note_mask(tracee);
	if (!is_trap_action(tracee) || call->result)
		return;
	if (call->args[2] && sigtrap->has_stand_in)
		memory_write(&patch_set_of(tracee)->memory, call->args[2], &sigtrap->own,
		             sizeof(sigtrap->own));
	if (!call->args[1])
		return;
	sigtrap->own = tracee->sigtrap.next_action;
	sigtrap->has_stand_in &= !tracee->process->borrows_space;
	if (sigtrap->has_stand_in)
		reinstall_before_resume(tracee, 0);
}

/* Sends the thread straight to the target's handler. The stand-in would do the same, but a signal
 * or a hold could then find the thread inside it. */
static void enter_own_handler(struct tracee *tracee)
{
	struct process *process = tracee->process;
	struct kernel_sigaction *own = &process->sigtrap.own;
	uint64_t mask, context = cpu_handler_context(tracee_cpu(tracee));

	if (!memory_read(&process->space->patch_set.memory, context + CONTEXT_MASK * sizeof(mask),
	                 &mask, sizeof(mask)))
		return;
	cpu_pc(tracee_change_cpu(tracee)) = own->handler;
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

	if (process->sigtrap.has_stand_in && process->sigtrap.own.handler > HANDLER_IGNORE &&
	    cpu_pc(tracee_cpu(tracee)) == process->space->patch_set.agent_mapping.config.on_trap)
		enter_own_handler(tracee);
	note_mask(tracee);
}

void sigtrap_on_birth(struct tracee *child, const struct tracee *parent)
{
	struct process *process = child->process;

	child->sigtrap.is_blocked = parent->sigtrap.is_blocked;
	if (process == parent->process)
		return;
	process->sigtrap = parent->process->sigtrap;
	process->sigtrap.action_unknown = !process->borrows_space &&
	                                  process->sigtrap.has_stand_in &&
	                                  parent->process->threads.count > 1;
}

void sigtrap_after_fork(struct tracee *child)
{
	struct process_sigtrap *sigtrap = &child->process->sigtrap;
	struct status status;

	if (sigtrap->action_unknown && sigtrap->has_stand_in && status_read(child->tid, &status) &&
	    !(status.caught & SIGNAL_BIT(SIGTRAP)))
		reinstall(child, 0);
	sigtrap->action_unknown = false;
}

/* An exec keeps a signal ignored, but resets the stand-in like any handler. */
void sigtrap_after_exec(struct tracee *tracee)
{
	struct process *process = tracee->process;
	bool was_ignored =
	        process->sigtrap.has_stand_in && process->sigtrap.own.handler == HANDLER_IGNORE;

	process->sigtrap.is_tracked = process->sigtrap.has_stand_in = false;
	process->sigtrap.own = (struct kernel_sigaction){.handler = HANDLER_IGNORE};
	if (was_ignored)
		reinstall(tracee, 0);
}
