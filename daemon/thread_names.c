#include "daemon/thread_names.h"

#include <pthread.h>

#include "base/map.h"
#include "base/mem.h"
#include "engine/engine.h"
#include "report/report.h"
#include "tracer/proc/process.h"

enum {
	ENDED_KEPT = 1 << 16
};

struct thread_names {
	struct engine *engine;
	struct map live; /* struct report_thread by tid, as last listed; named only at the detach */
	bool is_detached;

	pthread_mutex_t
	        lock; /* for the rest; hold it briefly, since a thread that ends waits for it */
	struct report_thread ended[ENDED_KEPT];
	size_t ended_count;
	struct map ended_by_tid; /* the last of `ended` with each id */
};

static void on_ending(void *context, pid_t pid, pid_t tid)
{
	struct thread_names *names = context;
	char *name = process_name(tid);

	pthread_mutex_lock(&names->lock);
	struct report_thread *oldest = &names->ended[names->ended_count++ % ENDED_KEPT];

	if (map_get(&names->ended_by_tid, (uint64_t)oldest->tid) == oldest)
		map_remove(&names->ended_by_tid, (uint64_t)oldest->tid);
	free(oldest->name);
	*oldest = (struct report_thread){pid, tid, name};
	if (*name)
		map_put(&names->ended_by_tid, (uint64_t)oldest->tid, oldest);
	pthread_mutex_unlock(&names->lock);
}

struct thread_names *thread_names_create(struct engine *engine)
{
	struct thread_names *names = mem_zalloc(sizeof(*names));

	names->engine = engine;
	pthread_mutex_init(&names->lock, NULL);
	engine_add_analysis(engine, &(struct analysis){.context = names, .ending = on_ending});
	return names;
}

static void forget_live(struct thread_names *names)
{
	map_foreach (entry, &names->live) {
		free(((struct report_thread *)entry->value)->name);
		free(entry->value);
	}
	map_free(&names->live);
}

void thread_names_destroy(struct thread_names *names)
{
	if (!names)
		return;
	forget_live(names);
	for (size_t i = 0; i < ENDED_KEPT && i < names->ended_count; i++)
		free(names->ended[i].name);
	map_free(&names->ended_by_tid);
	pthread_mutex_destroy(&names->lock);
	free(names);
}

static void add_live(void *live, struct tracee *tracee)
{
	const struct report_thread thread = {.pid = tracee_pid(tracee), .tid = tracee_tid(tracee)};

	if (!map_get(live, (uint64_t)thread.tid))
		map_put(live, (uint64_t)thread.tid, mem_dup(&thread, sizeof(thread)));
}

static void list_live(struct thread_names *names)
{
	forget_live(names);
	engine_visit(names->engine, 0, false, add_live, &names->live);
}

void thread_names_detaching(struct thread_names *names)
{
	list_live(names);
	map_foreach (entry, &names->live)
		((struct report_thread *)entry->value)->name = process_name((pid_t)entry->key);
	names->is_detached = true;
}

/* The caller frees the name, which is NULL if the thread is not known. */
static struct report_thread look_up(struct thread_names *names, int tid)
{
	const struct report_thread *live = map_get(&names->live, (uint64_t)tid);
	struct report_thread found = {.tid = tid};

	if (live) {
		found.pid = live->pid;
		found.name = live->name ? mem_strdup(live->name) : process_name(tid);
		if (*found.name)
			return found;
		free(found.name);
		found.name = NULL;
	}
	pthread_mutex_lock(&names->lock);
	const struct report_thread *ended = map_get(&names->ended_by_tid, (uint64_t)tid);

	if (ended)
		found = (struct report_thread){ended->pid, tid, mem_strdup(ended->name)};
	pthread_mutex_unlock(&names->lock);
	return found;
}

struct naming {
	struct thread_names *names;
	struct report *report;
	struct map done;
	bool has_listed;
};

static void mention(int tid, void *context)
{
	struct naming *naming = context;

	if (!tid || map_get(&naming->done, (uint64_t)tid))
		return;
	map_put(&naming->done, (uint64_t)tid, naming);
	if (!naming->has_listed && !naming->names->is_detached)
		list_live(naming->names);
	naming->has_listed = true;

	struct report_thread thread = look_up(naming->names, tid);

	if (thread.name)
		vec_push(&naming->report->threads, thread);
}

void thread_names_report(struct thread_names *names, struct report *report)
{
	struct naming naming = {.names = names, .report = report};

	vec_foreach (thread, &report->threads)
		map_put(&naming.done, (uint64_t)thread->tid, report);
	report_visit_threads(report, mention, &naming);
	map_free(&naming.done);
}
