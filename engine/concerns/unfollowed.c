/* Children that are not followed, but stop at system calls for a while.
 *
 * One that shares its parent's memory stays traced until its exec, and a traced exec gains no
 * privilege. So it is dropped just before it runs a setuid program. One that may be about to trace
 * its parent, or be traced by it, is kept until that is unlikely: see aside.c. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "engine/private.h"
#include "tracer/proc/permission.h"

enum {
	SHORT_ESCORT_CALLS = 128,
	LONG_ESCORT_CALLS = 20000, /* a debugger makes thousands before it attaches */
};

static bool stays_unprobed(const struct space *space)
{
	return !is_probed(space) && !space->planning && !space->errands;
}

void escort_begin(struct process *child, struct tracee *parent)
{
	const struct process *process = parent->process;
	bool is_suspect = parent->has_crashed || process->escort.outlasts_exec;
	bool may_trace =
	        is_suspect || process->admits_tracers || process->space->suspicion.may_trace;

	if (!child->muted || child->engine->detaching)
		return;
	child->escort.outlasts_exec = is_suspect;
	if (may_trace) {
		child->escort.calls =
		        is_suspect || child->borrower ? LONG_ESCORT_CALLS : SHORT_ESCORT_CALLS;
	} else if (child->borrower && !permission_is_capable() && !lookouts_will_see_exec(parent)) {
		child->escort.calls = LONG_ESCORT_CALLS;
		child->escort.is_needless = stays_unprobed(process->space);
	}
}

static void end(struct process *process)
{
	process->escort = (struct escort){0};
	if (!process->borrower)
		process->space->errands |= ERRAND_RELEASE;
}

/* Should the thread still meet a probe, it does so as one that is past the limit on threads. */
void escort_drop(struct tracee *tracee)
{
	const struct agent_mapping *agent_mapping = &patch_set_of(tracee)->agent_mapping;
	struct cpu *cpu = tracee_cpu(tracee);

	if (agent_mapping->agent && agent_mapping_holds(agent_mapping, cpu_slot(cpu))) {
		cpu_slot(cpu) = agent_mapping->config.slots;
		tracee->cpu_changed = true;
	}
	tracee_flush(tracee);
	if (stop_detach(tracee->tid, 0))
		tracee_destroy(tracee, false);
	else
		tracee->exiting = true;
}

static bool runs_privileged_program(struct tracee *tracee)
{
	const struct system_call *call = &tracee->call;
	bool is_at = call->number == SYS_execveat;
	int folder = is_at ? (int)call->args[0] : AT_FDCWD;
	char name[PATH_MAX] = "", path[PATH_MAX + 64];

	if (!is_at && call->number != SYS_execve)
		return false;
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

bool escort_before_call(struct tracee *tracee)
{
	struct process *process = tracee->process;

	if (process->muted && process->threads.count == 1 &&
	    (process->escort.is_needless || runs_privileged_program(tracee))) {
		escort_drop(tracee);
		return false;
	}
	if (process->escort.calls && !--process->escort.calls)
		end(process);
	return true;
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

bool escort_outlasts_exec(struct process *process)
{
	if (!process->escort.outlasts_exec && runs_debugger(process->pid))
		process->escort =
		        (struct escort){.calls = LONG_ESCORT_CALLS, .outlasts_exec = true};
	return process->escort.outlasts_exec;
}

void escort_end_if_alone(struct engine *engine)
{
	vec_foreach (process, &engine->processes)
		if (!(*process)->muted)
			return;
	vec_foreach (process, &engine->processes)
		if ((*process)->escort.calls)
			end(*process);
}
