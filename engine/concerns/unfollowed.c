#include "engine/concerns/unfollowed.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "engine/concerns/confinement.h"
#include "engine/concerns/step_aside.h"
#include "engine/concerns/tripwires.h"
#include "tracer/proc/permission.h"

enum {
	SHORT_WATCH_CALLS = 128,
	LONG_WATCH_CALLS = 20000, /* a debugger makes thousands before it attaches */
};

static bool stays_unprobed(const struct space *space)
{
	return !is_probed(space) && !space->tasks.current && !space->tasks.goals;
}

void unfollowed_on_birth(struct process *child, struct tracee *parent)
{
	const struct process *process = parent->process;
	bool expects_debugger = parent->tripwires.has_crashed || process->unfollowed.outlasts_exec;
	bool may_trace = expects_debugger || process->step_aside.admits_tracers ||
	                 process->space->ptrace_clues.may_trace;

	if (!child->muted || child->engine->detaching)
		return;
	child->unfollowed.outlasts_exec = expects_debugger;
	if (may_trace) {
		child->unfollowed.calls_to_watch = expects_debugger || child->borrows_space
		                                           ? LONG_WATCH_CALLS
		                                           : SHORT_WATCH_CALLS;
	} else if (child->borrows_space && !permission_is_capable() &&
	           !tripwires_will_see_exec(parent)) {
		child->unfollowed.calls_to_watch = LONG_WATCH_CALLS;
		child->unfollowed.is_needless = stays_unprobed(process->space);
	}
}

static void end(struct process *process)
{
	process->unfollowed = (struct unfollowed){0};
	if (!process->borrows_space)
		process->space->tasks.goals |= TASK_RELEASE;
}

static bool runs_privileged_program(struct tracee *tracee)
{
	const struct system_call *call = &tracee->syscall.call;
	bool is_at = call->number == SYS_execveat;
	int folder = is_at ? (int)call->args[0] : AT_FDCWD;

	if (!is_at && call->number != SYS_execve)
		return false;

	char name[PATH_MAX] = "", path[PATH_MAX + 64];

	tracee_read(tracee, call->args[is_at], name, sizeof(name) - 1);
	if (*name == '/')
		snprintf(path, sizeof(path), "/proc/%d/root%s", tracee->tid, name);
	else if (folder == AT_FDCWD)
		snprintf(path, sizeof(path), "/proc/%d/cwd/%s", tracee->tid, name);
	else
		snprintf(path, sizeof(path), "/proc/%d/fd/%d%s%s", tracee->tid, folder,
		         *name ? "/" : "", name);
	return permission_is_privileged(path);
}

/* True if it must be dropped now. With memory of its own, it first has its probes taken out. */
static bool stop_following(struct tracee *tracee)
{
	struct process *process = tracee->process;
	const char *reason =
	        views_want_only_as_worker(process)
	                ? NULL
	                : "runs a setuid program, which gains no privilege while it is traced";

	if (process->borrows_space) {
		step_aside_warn(process, reason);
		return process->threads.count == 1;
	}
	confinement_refresh(tracee);
	if (step_aside_may_postpone(tracee)) {
		step_aside(process, reason);
		step_aside_postpone_call(tracee, process->confinement.is_confined);
	}
	return false;
}

bool unfollowed_before_call(struct tracee *tracee)
{
	struct process *process = tracee->process;

	if (process->is_child && !process->muted && runs_privileged_program(tracee) &&
	    !permission_is_capable())
		return stop_following(tracee);
	if (process->muted && process->threads.count == 1 &&
	    (process->unfollowed.is_needless || runs_privileged_program(tracee)))
		return true;
	if (process->unfollowed.calls_to_watch && !--process->unfollowed.calls_to_watch)
		end(process);
	return false;
}

static bool runs_debugger(pid_t pid)
{
	static const char *const names[] = {"gdb",    "gcore",  "lldb",    "strace",
	                                    "pstack", "gstack", "eu-stack"};
	char *command = process_command_line(pid), *rest = command;
	bool found = false;

	for (char *word; !found && (word = strsep(&rest, " /;|&"));)
		for (size_t i = 0; i < ARRAY_SIZE(names); i++)
			found |= !strcmp(word, names[i]);
	free(command);
	return found;
}

bool unfollowed_outlasts_exec(struct process *process)
{
	if (!process->unfollowed.outlasts_exec && runs_debugger(process->pid))
		process->unfollowed = (struct unfollowed){.calls_to_watch = LONG_WATCH_CALLS,
		                                          .outlasts_exec = true};
	return process->unfollowed.outlasts_exec;
}

void unfollowed_end_if_alone(struct engine *engine)
{
	vec_foreach (process, &engine->processes)
		if (!(*process)->muted)
			return;
	vec_foreach (process, &engine->processes)
		if ((*process)->unfollowed.calls_to_watch)
			end(*process);
}
