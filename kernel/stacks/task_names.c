#include "kernel/stacks/task_names.h"

#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "tracer/proc/status.h"

enum {
	ENDED_KEPT = 1 << 16
};

struct task {
	pid_t pid;
	bool has_ended;
	char name[TASK_NAME_SIZE];
};

void task_names_free(struct task_names *names)
{
	map_free_with_values(&names->tasks);
	vec_free(&names->ended);
}

void task_names_note(struct task_names *names, pid_t pid, pid_t tid, const char *name)
{
	struct task *task = map_obtain(&names->tasks, (uint64_t)tid, sizeof(*task));

	task->pid = pid;
	snprintf(task->name, sizeof(task->name), "%.*s", TASK_NAME_SIZE - 1, name);
}

/* Reads it from /proc if it is not known. The pid may be 0 if that is not known either. */
static const struct task *find_task(struct task_names *names, pid_t pid, pid_t tid)
{
	struct status status = {.pid = pid};

	if (!map_get(&names->tasks, (uint64_t)tid) && (pid || status_read(tid, &status))) {
		char *name = process_name(tid);

		if (*name)
			task_names_note(names, status.pid, tid, name);
		free(name);
	}
	return map_get(&names->tasks, (uint64_t)tid);
}

void task_names_read(struct task_names *names, pid_t pid)
{
	pid_vec tids = {0};

	status_threads(pid, &tids);
	vec_foreach (tid, &tids)
		find_task(names, pid, *tid);
	vec_free(&tids);
}

static void forget_oldest(struct task_names *names)
{
	for (size_t i = 0; i < names->ended.count - ENDED_KEPT; i++) {
		const struct task *task = map_get(&names->tasks, (uint64_t)names->ended.items[i]);

		if (task && task->has_ended)
			free(map_remove(&names->tasks, (uint64_t)names->ended.items[i]));
	}
	memmove(names->ended.items, names->ended.items + names->ended.count - ENDED_KEPT,
	        ENDED_KEPT * sizeof(pid_t));
	names->ended.count = ENDED_KEPT;
}

void task_names_apply(struct task_names *names, const struct change *change)
{
	const struct task *parent =
	        change->kind == CHANGE_FORK
	                ? find_task(names, change->parent_pid, change->parent_tid)
	                : NULL;

	if (change->kind == CHANGE_FORK)
		free(map_remove(&names->tasks, (uint64_t)change->tid));
	if (parent && change->parent_tid != change->tid)
		task_names_note(names, change->pid, change->tid, parent->name);
	if (change->kind == CHANGE_EXEC || change->kind == CHANGE_NAME)
		task_names_note(names, change->pid, change->tid, change->name);
	struct task *task = map_get(&names->tasks, (uint64_t)change->tid);

	if (task)
		task->has_ended = change->kind == CHANGE_EXIT;
	if (task && task->has_ended)
		vec_push(&names->ended, change->tid);
	if (names->ended.count >= ENDED_KEPT + ENDED_KEPT / 4)
		forget_oldest(names);
}

struct report_thread task_names_find(struct task_names *names, pid_t tid)
{
	const struct task *task = find_task(names, 0, tid);

	return task ? (struct report_thread){task->pid, tid, mem_strdup(task->name)}
	            : (struct report_thread){.tid = tid};
}

struct naming {
	struct task_names *names;
	struct report *report;
	struct map done;
};

static void mention(int tid, void *context)
{
	struct naming *naming = context;

	while (tid && !map_get(&naming->done, (uint64_t)tid)) {
		struct report_thread thread = task_names_find(naming->names, tid);

		map_put(&naming->done, (uint64_t)tid, naming);
		if (thread.name)
			vec_push(&naming->report->threads, thread);
		tid = thread.pid;
	}
}

void task_names_report(struct task_names *names, struct report *report)
{
	struct naming naming = {.names = names, .report = report};

	vec_foreach (thread, &report->threads)
		map_put(&naming.done, (uint64_t)thread->tid, report);
	report_visit_threads(report, mention, &naming);
	map_free(&naming.done);
}
