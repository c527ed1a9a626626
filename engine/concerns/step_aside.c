#include "engine/concerns/step_aside.h"

#include <errno.h>
#include <linux/sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/concerns/confinement.h"
#include "tracer/proc/status.h"

#define POLL_NS (10 * NS_PER_MS)

static const char uses_ptrace[] = "uses ptrace itself, as leak checkers and crash handlers do";

void step_aside_warn(struct process *process, const char *reason)
{
	if (reason && !process->muted && !process->step_aside.is_set_aside)
		engine_warn(process->engine, process->pid,
		            "process %d %s, so sonde has let it go: what it does from here on is "
		            "not counted",
		            process->pid, reason);
}

void step_aside(struct process *process, const char *reason)
{
	step_aside_warn(process, reason);
	process->step_aside.is_set_aside = true;
	process->space->tasks.goals |= TASK_RELEASE;
}

/* Has the thread wait, at its next quiet stop, until that process has been let go. */
static void await_release(struct tracee *tracee, struct process *process)
{
	step_aside(process, uses_ptrace);
	tracee->step_aside.awaited = process;
}

/* ---- Making a call again ---- */

static void rewind_call(struct tracee *tracee)
{
	cpu_repeat_syscall(tracee_change_cpu(tracee), tracee->syscall.pc,
	                   tracee->syscall.call.number);
}

bool step_aside_may_postpone(const struct tracee *tracee)
{
	return confinement_allows(tracee, SYS_getpid);
}

/* A filter would judge the number -1 too, so a confined thread makes a harmless call instead. */
void step_aside_postpone_call(struct tracee *tracee, bool is_confined)
{
	if (is_confined)
		cpu_syscall(tracee_change_cpu(tracee)) = SYS_getpid;
	else
		rewind_call(tracee);
	tracee->step_aside.is_call_postponed = true;
	tracee->step_aside.awaited = tracee->process;
}

void step_aside_rewind_postponed(struct tracee *tracee)
{
	rewind_call(tracee);
	tracee->step_aside.is_call_postponed = false;
}

/* ---- The calls that show that another tracer is wanted ---- */

/* The thread that the caller knows by that id, if we trace it. */
static struct tracee *find_named(const struct tracee *caller, pid_t id)
{
	struct engine *engine = engine_of(caller);

	if (!caller->process->in_namespace)
		return tracee_find(engine, id);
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
	int option = (int)tracee->syscall.call.args[0];

	if (option == PR_SET_PTRACER &&
	    is_untraced_child(tracee, (pid_t)tracee->syscall.call.args[1]))
		return true;
	return tracee->tripwires.has_crashed &&
	       (option == PR_SET_PTRACER || option == PR_GET_DUMPABLE || option == PR_SET_DUMPABLE);
}

/* A child that is made with CLONE_UNTRACED is meant to be a tracer. It would also run the probes
 * unseen, so they must be gone before it starts. */
void step_aside_before_call(struct tracee *tracee)
{
	const struct system_call *call = &tracee->syscall.call;
	uint64_t flags = call->number == SYS_clone ? call->args[0] : 0;

	if (call->number == SYS_clone3)
		memory_read(&patch_set_of(tracee)->memory, call->args[0], &flags, sizeof(flags));
	if (!(flags & CLONE_UNTRACED))
		return;
	confinement_refresh(tracee);
	await_release(tracee, tracee->process);
	if (step_aside_may_postpone(tracee))
		step_aside_postpone_call(tracee, tracee->process->confinement.is_confined);
}

/* PTRACE_TRACEME in a launched program would make sonde's command its tracer, which would no more
 * act as one than a shell would. So the call only seems to succeed, once, and the trace goes on. */
static bool feign_trace_me(struct tracee *tracee)
{
	struct status status;

	if (!status_read(tracee->tid, &status) || status.parent != getppid())
		return false;
	if (!tracee->step_aside.believes_traced) {
		cpu_result(tracee_change_cpu(tracee)) = 0;
		tracee->syscall.call.result = 0; /* as the analyses will hear it */
		tracee->step_aside.believes_traced = true;
	}
	return true;
}

/* True if the thread alone must be let go. */
static bool after_refused_ptrace(struct tracee *tracee)
{
	uint64_t request = tracee->syscall.call.args[0];
	struct tracee *wanted = NULL;

	if (request == PTRACE_ATTACH || request == PTRACE_SEIZE)
		wanted = find_named(tracee, (pid_t)tracee->syscall.call.args[1]);
	if (request == PTRACE_TRACEME ? feign_trace_me(tracee)
	                              : !wanted || wanted->process == tracee->process)
		return false;
	struct process *process = wanted ? wanted->process : tracee->process;

	rewind_call(tracee);
	if (!wanted && process->borrows_space && process->threads.count == 1)
		return true;
	await_release(tracee, process);
	return false;
}

bool step_aside_after_call(struct tracee *tracee)
{
	const struct system_call *call = &tracee->syscall.call;

	if (call->number == SYS_ptrace && call->result == -EPERM)
		return after_refused_ptrace(tracee);
	if (call->number != SYS_prctl)
		return false;
	if (announces_tracer(tracee))
		await_release(tracee, tracee->process);
	else if ((int)call->args[0] == PR_SET_PTRACER && call->args[1] == PR_SET_PTRACER_ANY)
		tracee->process->step_aside.admits_tracers = true;
	return false;
}

/* ---- Afterwards ---- */

tracee_vec step_aside_on_gone(struct process *process, bool ended)
{
	struct engine *engine = process->engine;
	tracee_vec waiters = {0};

	if (!process->step_aside.is_set_aside)
		return waiters;
	if (!process->muted && !ended) {
		vec_push(&engine->set_aside.pids, process->pid);
		engine->set_aside.views |= process->views;
	}
	map_foreach (entry, &engine->tracees) {
		struct tracee *tracee = entry->value;

		if (tracee->step_aside.awaited != process)
			continue;
		tracee->step_aside.awaited = NULL;
		vec_push(&waiters, tracee);
	}
	return waiters;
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

uint64_t step_aside_poll(struct engine *engine)
{
	if (!engine->set_aside.pids.count || engine->detaching)
		return 0;
	uint64_t now_ns = clock_now_ns();

	if (now_ns >= engine->set_aside.next_poll_ns) {
		engine->set_aside.next_poll_ns = now_ns + POLL_NS;
		for (size_t i = engine->set_aside.pids.count; i--;)
			if (has_ended(engine, engine->set_aside.pids.items[i]))
				vec_swap_remove(&engine->set_aside.pids, i);
	}
	if (!engine->set_aside.pids.count) {
		engine->set_aside.views = 0;
		views_post_idle(engine);
	}
	return engine->set_aside.pids.count ? engine->set_aside.next_poll_ns : 0;
}
