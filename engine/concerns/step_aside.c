/* Stepping aside for a target that uses ptrace itself.
 *
 * A thread can have only one tracer. So when a call shows that another is wanted, sonde lets the
 * process go, and the caller makes the call again after that. The figures so far are kept, and the
 * trace lasts until the process ends. */
#include <errno.h>
#include <linux/sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/private.h"
#include "tracer/proc/status.h"

#define POLL_NS (10 * NS_PER_MS)

static const char uses_ptrace[] = "uses ptrace itself, as leak checkers and crash handlers do";

void aside_step(struct process *process, const char *reason)
{
	if (!process->muted && !process->is_set_aside)
		engine_warn(process->engine, process->pid,
		            "process %d %s, so sonde has let it go: what it does from here on is "
		            "not counted",
		            process->pid, reason);
	process->is_set_aside = true;
	process->space->errands |= ERRAND_RELEASE;
}

/* Has the thread wait, at its next quiet stop, until that process has been let go. */
static void await_release(struct tracee *tracee, struct process *process)
{
	aside_step(process, uses_ptrace);
	tracee->awaited_release = process;
}

/* ---- Making a call again ---- */

static void rewind_call(struct tracee *tracee)
{
	struct cpu *cpu = tracee_cpu(tracee);

	cpu_pc(cpu) = tracee->call_pc - SYSCALL_SIZE;
	cpu_result(cpu) = (uint64_t)tracee->call.number;
	cpu_syscall(cpu) = UINT64_MAX;
	tracee->cpu_changed = true;
}

bool aside_may_postpone(const struct tracee *tracee)
{
	return confinement_allows(tracee, SYS_getpid);
}

/* A filter would judge the number -1 too, so a confined thread makes a harmless call instead. */
void aside_postpone_call(struct tracee *tracee, bool is_confined)
{
	if (is_confined)
		cpu_syscall(tracee_cpu(tracee)) = SYS_getpid;
	else
		rewind_call(tracee);
	tracee->cpu_changed = tracee->is_call_postponed = true;
	tracee->awaited_release = tracee->process;
}

void aside_resume_postponed(struct tracee *tracee)
{
	rewind_call(tracee);
	tracee->is_call_postponed = tracee->is_installing_filter = tracee->in_call = false;
}

/* ---- The calls that show it ---- */

/* The thread that the caller knows by that id, if we trace it. */
static struct tracee *find_named(const struct tracee *caller, pid_t id)
{
	struct engine *engine = engine_of(caller);

	if (!caller->process->in_namespace)
		return map_get(&engine->tracees, (uint64_t)id);
	map_foreach (entry, &engine->tracees) {
		struct tracee *other = entry->value;
		struct status status;

		if (other->process->in_namespace && status_read(other->tid, &status) &&
		    status.own_tid == id)
			return other;
	}
	return NULL;
}

static bool is_untraced_child(const struct tracee *caller, pid_t id)
{
	struct status status;

	return id > 0 && !caller->process->in_namespace && !find_named(caller, id) &&
	       status_read(id, &status) && status.parent == caller->process->pid;
}

/* Whether a prctl says that a tracer is coming whose own calls we cannot see: a child that we have
 * let go, or the server that a crash handler is about to call. */
static bool announces_tracer(const struct tracee *tracee)
{
	int option = (int)tracee->call.args[0];

	if (option == PR_SET_PTRACER && is_untraced_child(tracee, (pid_t)tracee->call.args[1]))
		return true;
	return tracee->has_crashed &&
	       (option == PR_SET_PTRACER || option == PR_GET_DUMPABLE || option == PR_SET_DUMPABLE);
}

/* A child that is made with CLONE_UNTRACED is meant to be a tracer. It would also run the probes
 * unseen, so they must be gone before it starts. */
void aside_before_call(struct tracee *tracee)
{
	const struct system_call *call = &tracee->call;
	uint64_t flags = call->number == SYS_clone ? call->args[0] : 0;

	if (call->number == SYS_clone3)
		memory_read(&patch_set_of(tracee)->memory, call->args[0], &flags, sizeof(flags));
	if (!(flags & CLONE_UNTRACED))
		return;
	confinement_refresh(tracee);
	await_release(tracee, tracee->process);
	if (aside_may_postpone(tracee))
		aside_postpone_call(tracee, tracee->process->is_confined);
}

/* The parent of a launched program is sonde's command, which would not act as a tracer any more
 * than a shell would. So the call only seems to succeed, once, and the trace goes on. */
static bool feign_trace_me(struct tracee *tracee)
{
	struct status status;

	if (!status_read(tracee->tid, &status) || status.parent != getppid())
		return false;
	if (!tracee->believes_traced) {
		cpu_result(tracee_cpu(tracee)) = 0;
		tracee->call.result = 0;
		tracee->cpu_changed = tracee->believes_traced = true;
	}
	return true;
}

static bool after_refused_ptrace(struct tracee *tracee)
{
	uint64_t request = tracee->call.args[0];
	struct tracee *wanted = NULL;

	if (request == PTRACE_ATTACH || request == PTRACE_SEIZE)
		wanted = find_named(tracee, (pid_t)tracee->call.args[1]);
	if (request == PTRACE_TRACEME ? feign_trace_me(tracee)
	                              : !wanted || wanted->process == tracee->process)
		return true;
	struct process *process = wanted ? wanted->process : tracee->process;

	rewind_call(tracee);
	if (!wanted && process->borrower && process->threads.count == 1) {
		escort_drop(tracee);
		return false;
	}
	await_release(tracee, process);
	return true;
}

bool aside_after_call(struct tracee *tracee)
{
	const struct system_call *call = &tracee->call;

	if (call->number == SYS_ptrace && call->result == -EPERM)
		return after_refused_ptrace(tracee);
	if (call->number != SYS_prctl)
		return true;
	if (announces_tracer(tracee))
		await_release(tracee, tracee->process);
	else if ((int)call->args[0] == PR_SET_PTRACER && call->args[1] == PR_SET_PTRACER_ANY)
		tracee->process->admits_tracers = true;
	return true;
}

/* ---- Afterwards ---- */

void aside_on_gone(struct process *process, bool ended)
{
	struct engine *engine = process->engine;

	if (process->is_set_aside && !process->muted && !ended)
		vec_push(&engine->set_aside, process->pid);
	if (!process->is_set_aside)
		return;
	map_foreach (entry, &engine->tracees) {
		struct tracee *tracee = entry->value;

		if (tracee->awaited_release != process)
			continue;
		tracee->awaited_release = NULL;
		hold_release(tracee);
	}
}

/* Its exit status can be read only until its parent has collected it. */
static bool has_ended(struct engine *engine, pid_t pid)
{
	struct status status;

	if (status_read_living(status_live_thread(pid), &status))
		return false;
	int wait_status = status_of_zombie(pid);

	if (wait_status >= 0)
		engine_post(engine, ENGINE_PROCESS_ENDED, pid, wait_status);
	return true;
}

uint64_t aside_poll(struct engine *engine)
{
	if (!engine->set_aside.count || engine->detaching)
		return 0;
	uint64_t now_ns = clock_now_ns();

	if (now_ns >= engine->next_aside_poll_ns) {
		engine->next_aside_poll_ns = now_ns + POLL_NS;
		for (size_t i = engine->set_aside.count; i--;)
			if (has_ended(engine, engine->set_aside.items[i]))
				vec_swap_remove(&engine->set_aside, i);
	}
	if (!engine->set_aside.count && !engine->processes.count)
		engine_post(engine, ENGINE_IDLE, 0, 0);
	return engine->set_aside.count ? engine->next_aside_poll_ns : 0;
}
