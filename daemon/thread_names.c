#include "daemon/thread_names.h"

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/mem.h"
#include "daemon/engine.h"
#include "stats/report.h"

enum {
	NAME_SIZE = 64,
	FIRST_READINGS = 2, /* a thread tends to name itself just after it starts */
};

struct thread_name {
	pid_t pid;
	unsigned readings;
	bool ended;
	char text[NAME_SIZE];
};

static void read_name(struct thread_name *name, pid_t tid)
{
	struct buffer text = {0};
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/comm", name->pid, tid);
	if (file_read(path, NAME_SIZE, &text) && text.size)
		snprintf(name->text, sizeof(name->text), "%.*s", (int)text.size - 1, text.data);
	buffer_free(&text);
}

static void note_end(struct thread_names *names, pid_t tid)
{
	int *oldest = &names->ended[names->ended_count++ % THREAD_NAMES_ENDED];
	const struct thread_name *name = map_get(&names->by_tid, (uint64_t)*oldest);

	if (name && name->ended)
		free(map_remove(&names->by_tid, (uint64_t)*oldest));
	*oldest = tid;
}

void thread_names_visit(struct thread_names *names, const struct engine_block *block)
{
	struct thread_name *name = map_get(&names->by_tid, (uint64_t)block->tid);

	if (!name && block->ended)
		return;
	if (!name) {
		name = mem_zalloc(sizeof(*name));
		map_put(&names->by_tid, (uint64_t)block->tid, name);
	}
	if (name->ended && !block->ended)
		*name = (struct thread_name){0};
	name->pid = block->pid;
	name->ended = block->ended;
	if (block->ended) {
		note_end(names, block->tid);
	} else if (name->readings < FIRST_READINGS) {
		name->readings++;
		read_name(name, block->tid);
	}
}

struct naming {
	struct thread_names *names;
	struct report *report;
	struct map done;
};

static void mention(struct naming *naming, int tid)
{
	struct thread_name *name = map_get(&naming->names->by_tid, (uint64_t)tid);

	if (!name || map_get(&naming->done, (uint64_t)tid))
		return;
	map_put(&naming->done, (uint64_t)tid, name);
	if (!name->ended)
		read_name(name, tid);
	if (name->text[0])
		vec_push(&naming->report->threads,
		         (struct report_thread){name->pid, tid, mem_strdup(name->text)});
}

static void mention_function(struct naming *naming, const struct report_function *function)
{
	vec_foreach (call, &function->slowest)
		mention(naming, call->tid);
	vec_foreach (call, &function->in_flight)
		mention(naming, call->tid);
	vec_foreach (figures, &function->threads)
		mention(naming, figures->tid);
}

static void mention_locks(struct naming *naming, const struct report *report)
{
	vec_foreach (lock, &report->locks)
		mention(naming, lock->held_by);
	vec_foreach (episode, &report->episodes)
		mention(naming, episode->tid);
	vec_foreach (deadlock, &report->deadlocks)
		vec_foreach (thread, &deadlock->threads)
			mention(naming, thread->tid);
}

void thread_names_report(struct thread_names *names, struct report *report)
{
	struct naming naming = {.names = names, .report = report};

	vec_foreach (thread, &report->threads)
		map_put(&naming.done, (uint64_t)thread->tid, report);
	vec_foreach (function, &report->functions)
		mention_function(&naming, function);
	mention_locks(&naming, report);
	vec_foreach (sample, &report->samples)
		mention(&naming, sample->tid);
	map_free(&naming.done);
}

void thread_names_free(struct thread_names *names)
{
	map_foreach (entry, &names->by_tid)
		free(entry->value);
	map_free(&names->by_tid);
}
