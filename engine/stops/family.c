#include "engine/stops/family.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "engine/concerns/calls_in_flight.h"
#include "engine/concerns/confinement.h"
#include "engine/concerns/handlers.h"
#include "engine/concerns/hold.h"
#include "engine/concerns/hooked_calls.h"
#include "engine/concerns/ignored_signals.h"
#include "engine/concerns/layout_wait.h"
#include "engine/concerns/outside_writes.h"
#include "engine/concerns/saved_contexts.h"
#include "engine/concerns/sigtrap.h"
#include "engine/concerns/slots.h"
#include "engine/concerns/tripwires.h"
#include "engine/concerns/unfollowed.h"
#include "engine/costs/costs.h"
#include "engine/stops/lifetime.h"
#include "engine/stops/resume.h"
#include "engine/stops/stop_loop.h"
#include "engine/stops/syscall_stop.h"
#include "tracer/proc/files.h"
#include "tracer/proc/status.h"

#define ORPHAN_PATIENCE_NS (10 * NS_PER_MS)

static uint64_t clone_flags(struct tracee *parent, enum stop_kind kind)
{
	uint64_t args[SYSCALL_ARGUMENTS], flags = kind == STOP_VFORK ? CLONE_VM : 0;
	const struct cpu *cpu = tracee_cpu(parent);

	cpu_syscall_arguments(cpu, args);
	if (cpu_syscall(cpu) == SYS_clone)
		return args[0];
	if (cpu_syscall(cpu) == SYS_clone3)
		memory_read(&patch_set_of(parent)->memory, args[0], &flags, sizeof(flags));
	return flags;
}

static struct process *create_child(struct tracee *thread, pid_t pid, bool shares_memory)
{
	struct process *parent = thread->process;
	struct engine *engine = parent->engine;
	struct space *space = shares_memory ? parent->space : space_create(engine, pid);
	struct process *child = process_create(engine, pid, space);

	child->is_child = true;
	child->borrows_space = shares_memory;
	child->views = parent->muted ? 0 : parent->views & engine->views.following;
	child->muted = !child->views;
	confinement_inherit(child, parent);
	unfollowed_on_birth(child, thread);
	if (!shares_memory) {
		space_inherit(space, parent->space,
		              !child->muted || child->unfollowed.calls_to_watch);
		saved_contexts_inherit(&space->contexts, &parent->space->contexts, !child->muted);
		space->ptrace_clues = parent->space->ptrace_clues;
		child->is_awaited = parent->is_awaited && !child->muted;
	}
	if (!child->muted)
		engine_post_to(engine, child->views, ENGINE_PROCESS_STARTED, pid);
	return child;
}

static void adopt_newborn(struct tracee *parent, pid_t tid, uint64_t flags)
{
	struct engine *engine = engine_of(parent);
	struct process *process = flags & CLONE_THREAD
	                                  ? parent->process
	                                  : create_child(parent, tid, flags & CLONE_VM);
	struct tracee *child = tracee_create(process, tid, TRACEE_NEW);
	struct stop *first = map_remove(&engine->orphans, (uint64_t)tid);

	stop_finder_expect(&engine->loop.finder, parent->tid);
	stop_finder_expect(&engine->loop.finder, tid);
	costs_on_birth(child, parent);
	sigtrap_on_birth(child, parent);
	handlers_on_birth(child, parent, flags & CLONE_VM);
	tripwires_on_birth(child, parent);
	hooked_calls_on_birth(child, parent);
	if (!(flags & CLONE_VM) &&
	    ((process->muted && !process->unfollowed.calls_to_watch) || engine->detaching))
		hold_await_task(child, TASK_RELEASE);
	else if (!(flags & CLONE_VM) && !process->muted &&
	         views_want_probes(engine, parent->process->views & ~process->views))
		hold_await_task(child,
		                TASK_CHOOSE); /* it has the probes of a trace that it is not in */
	if (!(flags & CLONE_THREAD)) {
		tracee_announce(parent, LIFE_FORKED, tid);
		ignored_signals_on_fork(parent);
	}
	if (first)
		stop_loop_dispatch(engine, *first);
	free(first);
}

void family_on_birth(struct tracee *parent, enum stop_kind kind)
{
	pid_t tid = (pid_t)stop_message(parent->tid);
	uint64_t flags = clone_flags(parent, kind);

	if (tid && cpu_pc(tracee_cpu(parent)) && !tracee_find(engine_of(parent), tid) &&
	    (map_get(&engine_of(parent)->orphans, (uint64_t)tid) || stop_is_ours(tid)))
		adopt_newborn(parent, tid, flags);
	resume_thread(parent, 0);
	if (kind == STOP_VFORK)
		tracee_on_vfork(parent);
}

void family_on_orphan(struct engine *engine, struct stop stop)
{
	free(map_remove(&engine->orphans, (uint64_t)stop.tid));
	if (stop.kind == STOP_EXIT) {
		stop_resume(stop.tid, 0, false);
		return;
	}
	if (stop.kind == STOP_ENDED) {
		stop_collect(stop.tid);
	} else if (stop_keep(stop.tid)) {
		if (!engine->orphans.count)
			engine->orphans_due_ns = clock_now_ns() + ORPHAN_PATIENCE_NS;
		map_put(&engine->orphans, (uint64_t)stop.tid, mem_dup(&stop, sizeof(stop)));
	}
}

static void recover_orphan(struct engine *engine, void *tid)
{
	(void)engine;
	engine_recover((pid_t)(intptr_t)tid, NULL);
}

/* A parent that is killed in fork never reports the birth, so its child stays an orphan. Nearly
 * every other is adopted within microseconds, and is not worth a look in /proc. */
void family_free_orphans(struct engine *engine, bool all)
{
	pid_vec lost = {0};

	if (!all && clock_now_ns() < engine->orphans_due_ns) {
		stop_loop_wake_by(engine, engine->orphans_due_ns);
		return;
	}
	map_foreach (entry, &engine->orphans) {
		struct status status = {0};
		bool expected = false;

		status_read((pid_t)entry->key, &status);
		vec_foreach (process, &engine->processes)
			expected |=
			        (*process)->pid == status.pid || (*process)->pid == status.parent;
		if (all || !expected)
			vec_push(&lost, (pid_t)entry->key);
	}
	vec_foreach (tid, &lost) {
		free(map_remove(&engine->orphans, (uint64_t)*tid));
		stop_detach(*tid, 0);
		worker_run_later(engine, recover_orphan, (void *)(intptr_t)*tid);
	}
	vec_free(&lost);
}

/* The thread that made the exec now has the process's id, and the others are gone. */
static struct tracee *survivor_of_exec(struct engine *engine, pid_t pid)
{
	stop_keep(pid); /* until then, the kernel refuses requests under the new tid */
	struct tracee *tracee = tracee_find(engine, (pid_t)stop_message(pid));

	if (!tracee) /* it was seized in the middle of the exec */
		tracee = tracee_find(engine, pid);
	if (!tracee)
		return NULL;
	struct process *process = tracee->process;

	while (process->threads.count > 1)
		lifetime_end_thread(process->threads.items[process->threads.items[0] == tracee],
		                    true);
	slots_take_back(tracee);
	tracee_on_exec(tracee);
	return tracee;
}

static void announce_exec(struct tracee *tracee, bool was_launched)
{
	if (was_launched)
		tracee_announce(tracee, LIFE_ATTACHED, 0);
	tracee_announce(tracee, LIFE_EXECUTED, 0);
}

static void announce_ending(const struct tracee *tracee)
{
	vec_foreach (analysis, &engine_of(tracee)->analyses)
		if (analysis->ending && !tracee->process->launched &&
		    views_show(tracee->process, analysis))
			analysis->ending(analysis->context, tracee->process->pid, tracee->tid);
}

static void let_go_at_exec(struct tracee *tracee)
{
	stop_detach(tracee->tid, 0);
	lifetime_end_thread(tracee, false);
}

static bool runs_program_of_parent(pid_t pid)
{
	struct stat own, parents;
	struct status status;

	return status_read(pid, &status) && stat(proc_path(pid, "exe").text, &own) == 0 &&
	       stat(proc_path(status_live_thread(status.parent), "exe").text, &parents) == 0 &&
	       own.st_dev == parents.st_dev && own.st_ino == parents.st_ino;
}

/* Tracing a new program takes many times as long as starting it. For the analyses, the child has
 * ended. */
static void let_stranger_go(struct tracee *tracee)
{
	tracee_announce(tracee, LIFE_THREAD_ENDING, 0);
	announce_ending(tracee);
	tracee_announce(tracee, LIFE_PROCESS_ENDING, 0);
	stop_detach(tracee->tid, 0);
	lifetime_end_thread(tracee, true);
}

static void finish_exec(struct tracee *tracee, int was_launched, bool is_lost)
{
	struct process *process = tracee->process;

	if (is_lost) {
		announce_exec(tracee, was_launched);
		return;
	}
	sigtrap_after_exec(tracee);
	if (!is_stopped(tracee))
		return;
	if ((process->muted && !unfollowed_outlasts_exec(process)) ||
	    process->step_aside.is_set_aside || process->engine->detaching ||
	    views_have_left(process)) {
		let_go_at_exec(tracee);
		return;
	}
	announce_exec(tracee, was_launched);
	if (!process->muted) {
		process->space->has_new_layout = true;
		hold_await_task(tracee, TASK_LAYOUT | TASK_CHOOSE);
	}
	resume_thread(tracee, 0);
}

void family_on_exec(struct engine *engine, pid_t pid)
{
	struct tracee *tracee = survivor_of_exec(engine, pid);

	if (!tracee) {
		stop_resume(pid, 0, false);
		return;
	}
	struct process *process = tracee->process;

	process_renew_space(process);
	costs_on_stop(tracee, STOP_EXEC);
	int code = process->space->patch_set.memory.fd < 0 ? errno : 0;
	bool foreign = !cpu_is_64_bit(tracee_cpu(tracee)) && cpu_pc(tracee_cpu(tracee));
	bool was_launched = process->launched;

	process->borrows_space = process->launched = process->ending = false;
	process->last_calls.count = 0;
	if (views_want_only_as_worker(process) && !runs_program_of_parent(pid)) {
		let_stranger_go(tracee);
		return;
	}
	if (foreign && !process->muted)
		engine_warn(engine, pid,
		            "process %d now runs a 32-bit program, which goes on untraced: "
		            "sonde traces only 64-bit x86-64 ones",
		            pid);
	else if (code && !process->muted)
		engine_warn(
		        engine, pid,
		        "process %d now runs a program whose memory we may not read (%s), and goes "
		        "on untraced; run sonde with sudo",
		        pid, strerror(code));
	if (foreign || code)
		let_go_at_exec(tracee);
	else if (process->muted || engine->detaching)
		finish_exec(tracee, was_launched, false);
	else
		layout_wait_begin(tracee, finish_exec, was_launched);
}

static bool needs_last_layout(const struct process *process)
{
	vec_foreach (analysis, &process->engine->analyses)
		if (analysis->reads_last_layout && views_show(process, analysis))
			return !process->launched;
	return false;
}

static void finish_last_exit(struct tracee *tracee, int status, bool is_lost)
{
	if (!tracee->process->launched)
		tracee_announce(tracee, LIFE_PROCESS_ENDING, status);
	if (!is_lost)
		resume_thread(tracee, 0);
}

void family_on_exit(struct tracee *tracee)
{
	struct process *process = tracee->process;
	int status = (int)stop_message(tracee->tid);
	bool ends_alone = cpu_syscall(tracee_cpu(tracee)) == SYS_exit, last = true;

	layout_wait_on_lost(tracee);
	if (ends_alone)
		syscall_stop_on_thread_exit(tracee);
	if (!ends_alone && !process->ending && !process->muted)
		calls_in_flight_on_end(process, status);
	process->ending |= !ends_alone;
	tracee_on_exit(tracee);
	vec_foreach (other, &process->threads)
		last &= is_exiting(*other);
	if (last)
		outside_writes_check_last(tracee);
	if (!process->launched)
		tracee_announce(tracee, LIFE_THREAD_ENDING, status);
	if (!last && tracee->tid != process->pid) {
		resume_thread(tracee, 0);
		announce_ending(tracee);
		return;
	}
	announce_ending(tracee);
	if (last && needs_last_layout(process)) {
		stop_keep_exit(tracee->tid);
		layout_wait_begin(tracee, finish_last_exit, status);
		return;
	}
	if (last) {
		finish_last_exit(tracee, status, false);
		return;
	}

	/* A leader that exits before the others is let go now. As a zombie it could be neither
	 * waited for nor let go while they live. */
	if (ends_alone && stop_detach(tracee->tid, 0))
		lifetime_end_thread(tracee, true);
	else
		resume_thread(tracee, 0);
}

void family_on_end(struct tracee *tracee, int status)
{
	struct process *process = tracee->process;

	layout_wait_on_lost(tracee);
	vec_foreach (analysis, &process->engine->analyses)
		if (analysis->reaped && views_show(process, analysis))
			analysis->reaped(analysis->context, process->pid, tracee->tid,
			                 process->threads.count == 1);
	stop_collect(tracee->tid);
	process->status = status;
	lifetime_end_thread(tracee, true);
}
