#include "engine/state/process.h"

#include "engine/state/tracee.h"
#include "tracer/proc/status.h"

static void join_space(struct process *process, struct space *space)
{
	process->space = space;
	space->references++;
	vec_push(&space->processes, process);
}

static void leave_space(struct process *process)
{
	vec_remove_value(&process->space->processes, process);
	space_release(process->space);
}

struct process *process_create(struct engine *engine, pid_t pid, struct space *space)
{
	struct process *process = mem_zalloc(sizeof(*process));
	struct status status = {0};

	process->pid = pid;
	process->engine = engine;
	process->in_namespace = status_read(pid, &status) && status.own_tid != pid;
	process->confinement.is_confined = status.seccomp;
	join_space(process, space);
	vec_push(&engine->processes, process);
	return process;
}

void process_free(struct process *process)
{
	leave_space(process);
	filters_free(&process->confinement.filters);
	vec_free(&process->threads);
	vec_free(&process->signal_order.owed);
	vec_free(&process->signal_order.requeued);
	vec_free(&process->last_calls);
	free(process);
}

void process_renew_space(struct process *process)
{
	leave_space(process);
	join_space(process, space_create(process->engine, process->pid));
	process->space->is_fresh = true;
}

struct tracee *process_held_thread(const struct process *process)
{
	vec_foreach (tracee, &process->threads)
		if (is_held(*tracee))
			return *tracee;
	return NULL;
}
