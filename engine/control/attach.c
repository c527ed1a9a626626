/* Attaching to running processes and their descendants, and adopting those that sonde launches. */
#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/concerns/confinement.h"
#include "engine/recovery/recover.h"
#include "engine/stops/lifetime.h"
#include "engine/tasks/detach.h"
#include "engine/tasks/seize.h"
#include "engine/tasks/space_task.h"
#include "tracer/kernel.h"
#include "tracer/proc/permission.h"
#include "tracer/proc/status.h"
#include "tracer/proc/stuck.h"

enum {
	STUCK_PATIENCE_MS = 500
};

struct attachment {
	pid_t pid;
	bool launched, done;
	struct error *err;
};

/* Undoes a failed attach. With `detaching` set, the process's end is not taken for the trace's. */
static void give_up(struct process *process)
{
	struct space *space = process->space;
	struct engine *engine = process->engine;
	bool was_detaching = engine->detaching;

	process->muted = engine->detaching = true;
	if (process->threads.count)
		detach_space(space);
	else
		lifetime_end_thread(tracee_create(process, process->pid, TRACEE_LIVE), false);
	engine->detaching = was_detaching;
}

static void attach(struct engine *engine, void *context)
{
	struct attachment *attachment = context;
	pid_t pid = attachment->pid;

	vec_foreach (process, &engine->processes)
		attachment->done |= (*process)->pid == pid;
	if (attachment->done)
		return;
	engine->detaching = false;
	struct space *space = space_create(engine, pid);
	struct process *process = process_create(engine, pid, space);

	process->launched = process->awaits_armed = attachment->launched;
	if (!seize_threads(process, attachment->err)) {
		give_up(process);
		return;
	}
	struct tracee *first = process->threads.items[0];

	memory_close(&space->patch_set.memory); /* a leader that has exited has none */
	if (!memory_open(&space->patch_set.memory, first->tid)) {
		permission_explain(pid, errno, attachment->err);
		give_up(process);
		return;
	}
	attachment->done = true;
	engine_post(engine, ENGINE_PROCESS_STARTED, pid, 0);
	if (attachment->launched)
		return;
	space->needs_rescan = true;
	space->references++;
	space_task_read_layout(space);
	if ((first = space_any_thread(space)))
		tracee_announce(first, LIFE_ATTACHED, 0);
	space_release(space);
}

static bool check_kernel_and_filters(const struct engine *engine, pid_t pid, struct error *err)
{
	vec_foreach (analysis, &engine->analyses)
		if (analysis->choose)
			return kernel_can_patch(err) && confinement_check(engine, pid, err);
	return kernel_can_trace(err);
}

/* The clean-up after a dead sonde needs every thread stopped, and cannot be interrupted, so it
 * begins only once they can stop. If it is not permitted, the attach that follows says why. */
static bool clean_up(struct engine *engine, pid_t pid, struct error *err)
{
	const struct engine_options *options = &engine->options;
	uint64_t began_ns = clock_now_ns();
	struct error stall;
	bool has_other_release, is_needed = recover_is_needed(pid, &has_other_release);

	if (has_other_release)
		engine_warn(engine, pid,
		            "process %d still has the probes of another release of sonde, so their "
		            "functions cannot be probed; to remove them, attach once with that "
		            "release or restart the process",
		            pid);
	if (!is_needed)
		return true;
	error_set(&stall,
	          "process %d has the probes of a sonde that was killed, and a thread that cannot "
	          "be stopped now",
	          pid);
	while (options->may_wait && stuck_for_long(pid, STUCK_PATIENCE_MS))
		if (!options->may_wait(options->context, stall.message, began_ns))
			return error_set(err, "the probes could not go in: %.400s", stall.message);
	engine_recover(pid, NULL);
	return true;
}

static bool attach_one(struct engine *engine, pid_t pid, struct error *err)
{
	struct attachment attachment = {.pid = pid, .err = err};
	struct status status = {0};

	if (!permission_check(pid, err) || !check_kernel_and_filters(engine, pid, err))
		return false;
	status_read(pid, &status);
	if (status.pid)
		attachment.pid = status.pid;
	if (!status.tracer && !clean_up(engine, attachment.pid, err))
		return false;
	jobs_run(engine, attach, &attachment);
	return attachment.done;
}

static bool is_sonde(pid_t pid)
{
	return pid == getpid() || pid == getppid();
}

static void attach_descendants(struct engine *engine, pid_t pid)
{
	struct map seen = {0};

	/* A descendant that is not yet attached to may fork meanwhile, so the list is read
	 * again. */
	for (bool found = true; found;) {
		pid_vec descendants = {0};

		found = false;
		status_descendants(pid, &descendants);
		vec_foreach (child, &descendants) {
			struct status status;
			struct error err;

			if (map_get(&seen, (uint64_t)*child) || is_sonde(*child) ||
			    !status_read_living(*child, &status) ||
			    (status.tracer && status_read(status.tracer, &status) &&
			     status.pid == getpid()))
				continue;
			map_put(&seen, (uint64_t)*child, &seen);
			found = true;
			if (!attach_one(engine, *child, &err) && err.code != ESRCH)
				engine_warn(engine, *child, "a child runs untraced: %.400s",
				            err.message);
		}
		vec_free(&descendants);
	}
	map_free(&seen);
}

bool engine_attach(struct engine *engine, pid_t pid, struct error *err)
{
	if (!attach_one(engine, pid, err))
		return false;
	if (engine->options.follow)
		attach_descendants(engine, pid);
	return true;
}

bool engine_adopt(struct engine *engine, pid_t pid, struct error *err)
{
	struct attachment attachment = {.pid = pid, .launched = true, .err = err};

	if (!check_kernel_and_filters(engine, pid, err))
		return false;
	jobs_run(engine, attach, &attachment);
	return attachment.done;
}
