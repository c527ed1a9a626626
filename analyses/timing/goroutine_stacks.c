#include "analyses/timing/goroutine_stacks.h"

#include "engine/tracee_stack.h"
#include "tracer/proc/activity.h"
#include "tracer/proc/layout.h"

enum {
	GOROUTINES_LISTED_MAX = 100000
};

void goroutine_stacks_begin(struct goroutine_stacks *stacks, struct engine *engine)
{
	engine_process_vec processes = {0};
	struct go_process found;

	*stacks = (struct goroutine_stacks){.engine = engine};
	engine_processes(engine, &processes);
	vec_foreach (process, &processes) {
		if (process->traced && go_process_find(process->pid, process->layout, &found))
			vec_push(&stacks->processes, found);
		else
			layout_release(process->layout);
	}
	vec_free(&processes);
}

void goroutine_stacks_end(struct goroutine_stacks *stacks)
{
	vec_foreach (process, &stacks->processes)
		layout_release(process->layout);
	vec_foreach (copy, &stacks->running)
		stack_copy_free(copy);
	vec_free(&stacks->processes);
	vec_free(&stacks->running);
}

parked_goroutine_vec goroutine_stacks_list_parked(const struct goroutine_stacks *stacks)
{
	parked_goroutine_vec parked = {0};

	vec_foreach (process, &stacks->processes) {
		size_t count;
		uint64_t *records = go_process_records(process, 0, 1, &count);

		for (size_t i = 0; i < count && i < GOROUTINES_LISTED_MAX; i++)
			if (goroutine_read(process, records[i]).state == GOROUTINE_PARKED)
				vec_push(&parked,
				         (struct parked_goroutine){process->pid, records[i]});
		free(records);
	}
	return parked;
}

static const struct go_process *find_process(const struct goroutine_stacks *stacks, pid_t pid)
{
	vec_foreach (process, &stacks->processes)
		if (process->pid == pid)
			return process;
	return NULL;
}

struct thread_listing {
	const struct goroutine_stacks *stacks;
	VEC(pid_t) tids;
};

static void list_thread(void *context, struct tracee *tracee)
{
	struct thread_listing *listing = context;

	if (find_process(listing->stacks, tracee_pid(tracee)))
		vec_push(&listing->tids, tracee_tid(tracee));
}

static void copy_thread(void *context, struct tracee *tracee)
{
	struct goroutine_stacks *stacks = context;
	struct stack_copy copy;

	if (tracee_copy_stack(tracee, &copy))
		vec_push(&stacks->running, copy);
}

static void copy_threads(struct goroutine_stacks *stacks)
{
	struct thread_listing listing = {.stacks = stacks};

	engine_visit(stacks->engine, 0, false, list_thread, &listing);
	vec_foreach (tid, &listing.tids)
		if (activity_read(*tid, *tid, &(struct activity_wait){0}) == THREAD_RUNNING)
			engine_visit(stacks->engine, *tid, true, copy_thread, stacks);
	vec_free(&listing.tids);
	stacks->has_running = true;
}

uint64_t goroutine_stacks_copy(struct goroutine_stacks *stacks, pid_t pid, uint64_t record,
                               struct stack_copy *out)
{
	const struct go_process *process = find_process(stacks, pid);
	struct goroutine goroutine =
	        process ? goroutine_read(process, record) : (struct goroutine){0};

	if (goroutine.state == GOROUTINE_GONE)
		return 0;
	if (goroutine_copy_stack(process, &goroutine, out))
		return goroutine.id;
	if (!stacks->has_running)
		copy_threads(stacks);
	vec_foreach (copy, &stacks->running) {
		uint64_t sp = copy->registers.value[REGISTER_SP];

		if (copy->pid == pid && sp >= goroutine.stack_low && sp < goroutine.stack_high) {
			*out = *copy;
			*copy = (struct stack_copy){0};
			break;
		}
	}
	return goroutine.id;
}
