#include "analyses/watch/vitals.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/macros.h"
#include "base/mem.h"
#include "stats/histogram.h"
#include "tracer/proc/activity.h"
#include "tracer/proc/status.h"

#define UNEXPLAINED_NS (5 * NS_PER_MS) /* a running thread's own figure may lag about that much */

enum {
	MANY_THREADS = 256,
	SLEEPERS_TURNS = 8,
};

/* The totals of a process. When a parent reaps it, the kernel adds them to the parent's. */
struct account {
	uint64_t totals[VITAL_COUNT];
	uint64_t reaped_faults; /* every child has some, so this tells that one was reaped */
	uint64_t run_ns,
	        gained_ns; /* its own exact CPU time, and the part since the last reading */
};

static bool read_account(pid_t pid, bool follows, struct account *out)
{
	uint64_t tick_ns = NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK);
	int64_t stat[STAT_FIELDS];
	struct activity_usage usage = {0};
	char io[512];

	activity_usage(pid, &usage);
	if (!proc_stat(pid, stat))
		return false;
	proc_read(proc_path(pid, "io"), io, sizeof(io));

	int64_t ticks = stat[STAT_USER_TIME] + stat[STAT_SYSTEM_TIME];
	int64_t reaped_ticks = stat[STAT_REAPED_USER_TIME] + stat[STAT_REAPED_SYSTEM_TIME];
	int64_t faults = stat[STAT_MINOR_FAULTS] + stat[STAT_MAJOR_FAULTS];
	int64_t reaped_faults = stat[STAT_REAPED_MINOR_FAULTS] + stat[STAT_REAPED_MAJOR_FAULTS];

	*out = (struct account){
	        .totals = {[VITAL_CPU_NS] = (uint64_t)(ticks + follows * reaped_ticks) * tick_ns,
	                   [VITAL_FAULTS] = (uint64_t)(faults + follows * reaped_faults),
	                   [VITAL_READ_BYTES] = proc_number(io, "read_bytes"),
	                   [VITAL_WRITTEN_BYTES] = proc_number(io, "write_bytes")},
	        .reaped_faults = (uint64_t)reaped_faults,
	        .run_ns = usage.run_ns};
	return true;
}

/* A child that has been reaped was counted while it lived, and now comes again in its parent's
 * totals. So what it had at the last reading is taken off. */
static void add_processes(struct vitals_reader *reader, const pid_vec *pids, bool follows)
{
	uint64_t gained[VITAL_COUNT] = {0}, repeated[VITAL_COUNT] = {0};
	struct map accounts = {0};
	bool has_reaped = false;

	vec_foreach (pid, pids) {
		struct account now, *before = map_get(&reader->processes, (uint64_t)*pid);

		if (!read_account(*pid, follows, &now))
			continue;
		for (size_t i = 0; i < VITAL_COUNT; i++)
			gained[i] += count_subtract(now.totals[i], before ? before->totals[i] : 0);
		now.gained_ns = count_subtract(now.run_ns, before ? before->run_ns : 0);
		has_reaped |= before && now.reaped_faults > before->reaped_faults;
		free(map_remove(&reader->processes, (uint64_t)*pid));
		map_put(&accounts, (uint64_t)*pid, mem_dup(&now, sizeof(now)));
	}
	map_foreach (entry, &reader->processes) {
		const struct account *ended = entry->value;

		if (status_read((pid_t)entry->key, &(struct status){0})) /* not reaped yet */
			map_put(&accounts, entry->key, mem_dup(ended, sizeof(*ended)));
		else if (has_reaped && follows)
			for (size_t i = 0; i < VITAL_COUNT; i++)
				repeated[i] += ended->totals[i];
	}
	for (size_t i = 0; i < VITAL_COUNT; i++)
		reader->latest.totals[i] += count_subtract(gained[i], repeated[i]);
	map_free_with_values(&reader->processes);
	reader->processes = accounts;
}

/* Workers map the same files and the same shared memory, so the most that one has stands for all.
 */
static uint64_t resident_bytes(const pid_vec *pids)
{
	uint64_t own = 0, most_shared = 0;

	vec_foreach (pid, pids) {
		char line[256], *at = line;

		if (!proc_read(proc_path(status_live_thread(*pid), "statm"), line, sizeof(line)))
			continue;
		at += strcspn(at, " ");

		uint64_t resident = strtoull(at, &at, 10), shared = strtoull(at, NULL, 10);

		own += count_subtract(resident, shared);
		most_shared = MAX_OF(most_shared, shared);
	}
	return (own + most_shared) * page_size();
}

/* Reads a thread afresh, and returns the CPU time that it has gained. */
static uint64_t read_thread(struct vitals *vitals, struct thread_vitals *thread)
{
	const struct thread_vitals before = *thread;
	struct activity_turns turns = activity_turns(thread->pid, thread->tid);
	size_t length = proc_read(proc_task_path(thread->pid, thread->tid, "comm"), thread->name,
	                          sizeof(thread->name));

	thread->is_gone = !length;
	if (thread->is_gone)
		return 0;
	thread->name[length - 1] = '\0';
	thread->cpu_ns = turns.run_ns;
	thread->queued_ns = turns.queued_ns;
	thread->turns = turns.arrivals;
	thread->is_asleep =
	        turns.run_ns && turns.run_ns == before.cpu_ns && turns.arrivals == before.turns;
	vitals->totals[VITAL_QUEUED_NS] += count_subtract(thread->queued_ns, before.queued_ns);
	return count_subtract(thread->cpu_ns, before.cpu_ns);
}

/* Of many threads, most are usually asleep. Those are read in turns, unless the process has used
 * more CPU time than the others account for. */
static void add_threads(struct vitals_reader *reader, pid_t pid, const struct map *earlier)
{
	struct vitals *vitals = &reader->latest;
	struct account *account = map_get(&reader->processes, (uint64_t)pid);
	size_t first = vitals->threads.count, kept = first;
	uint64_t explained_ns = 0;
	VEC(size_t) skipped = {0};
	pid_vec tids = {0};

	status_threads(pid, &tids);
	vec_foreach (tid, &tids) {
		const struct thread_vitals *before = map_get(earlier, (uint64_t)*tid);

		vec_push(&vitals->threads, before ? *before : (struct thread_vitals){.tid = *tid});
		vec_last(&vitals->threads)->pid = pid;
		if (before && before->is_asleep && tids.count > MANY_THREADS &&
		    (vitals->threads.count + reader->readings) % SLEEPERS_TURNS)
			vec_push(&skipped, vitals->threads.count - 1);
		else
			explained_ns += read_thread(vitals, vec_last(&vitals->threads));
	}
	if (!account || account->gained_ns > explained_ns + UNEXPLAINED_NS)
		vec_foreach (index, &skipped)
			read_thread(vitals, &vitals->threads.items[*index]);
	for (size_t i = first; i < vitals->threads.count; i++)
		if (!vitals->threads.items[i].is_gone)
			vitals->threads.items[kept++] = vitals->threads.items[i];
	vitals->threads.count = kept;
	vec_free(&skipped);
	vec_free(&tids);
}

void vitals_read(struct vitals_reader *reader, const pid_vec *pids, bool follows)
{
	struct vitals *vitals = &reader->latest, before = *vitals;
	struct map earlier = {0};

	vec_foreach (thread, &before.threads)
		map_put(&earlier, (uint64_t)thread->tid, thread);
	memset(&vitals->threads, 0, sizeof(vitals->threads));
	vitals->time_ns = clock_now_ns();
	vitals->processes = pids->count;
	vitals->resident_bytes = resident_bytes(pids);
	add_processes(reader, pids, follows);
	vec_foreach (pid, pids)
		add_threads(reader, *pid, &earlier);
	reader->readings++;
	map_free(&earlier);
	vec_free(&before.threads);
}

void vitals_reader_free(struct vitals_reader *reader)
{
	vec_free(&reader->latest.threads);
	map_free_with_values(&reader->processes);
}

json_t *vitals_to_json(const struct vitals *vitals)
{
	json_t *totals = json_array(), *threads = json_array();

	for (size_t i = 0; i < VITAL_COUNT; i++)
		json_array_append_new(totals, json_integer((json_int_t)vitals->totals[i]));
	vec_foreach (thread, &vitals->threads)
		json_array_append_new(threads,
		                      json_pack("[iioIII]", thread->pid, thread->tid,
		                                json_text(thread->name), (json_int_t)thread->cpu_ns,
		                                (json_int_t)thread->queued_ns,
		                                (json_int_t)thread->turns));
	return json_pack("{sI sI sI so so}", "time_ns", (json_int_t)vitals->time_ns, "resident",
	                 (json_int_t)vitals->resident_bytes, "processes",
	                 (json_int_t)vitals->processes, "totals", totals, "threads", threads);
}

static uint64_t number_of(const json_t *value)
{
	return (uint64_t)MAX_OF(json_integer_value(value), 0);
}

struct vitals vitals_from_json(const json_t *object)
{
	struct vitals vitals = {.time_ns = number_of(json_object_get(object, "time_ns")),
	                        .resident_bytes = number_of(json_object_get(object, "resident")),
	                        .processes = number_of(json_object_get(object, "processes"))};
	const json_t *item;
	size_t index;

	for (size_t i = 0; i < VITAL_COUNT; i++)
		vitals.totals[i] = number_of(json_array_get(json_object_get(object, "totals"), i));
	json_array_foreach (json_object_get(object, "threads"), index, item) {
		struct thread_vitals thread = {.pid = (pid_t)number_of(json_array_get(item, 0)),
		                               .tid = (pid_t)number_of(json_array_get(item, 1)),
		                               .cpu_ns = number_of(json_array_get(item, 3)),
		                               .queued_ns = number_of(json_array_get(item, 4)),
		                               .turns = number_of(json_array_get(item, 5))};

		snprintf(thread.name, sizeof(thread.name), "%s",
		         json_string_value(json_array_get(item, 2)) ?: "");
		vec_push(&vitals.threads, thread);
	}
	return vitals;
}
