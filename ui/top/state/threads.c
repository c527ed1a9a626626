#include "ui/top/state/threads.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"

enum {
	STILL_TURNS = 3, /* sonde's own stops wake a thread once or twice */

	IDLE_PARTS = 20, /* a thread that works for less than this part of its time is idle */

	/* A process is quiet, or has nothing to do, if all its work takes less than this part of
	 * one thread's time. */
	QUIET_PARTS = 20,
	ALL_IDLE_PARTS = 200,
};

/* ---- Readings ---- */

void readings_add(struct readings *readings, struct reading reading)
{
	if (!readings->recent.count)
		readings->first = reading;
	else if (reading.time_ns <= vec_last(&readings->recent)->time_ns)
		return;
	vec_push(&readings->recent, reading);

	struct reading *items = readings->recent.items;

	while (readings->recent.count > 2 &&
	       reading.time_ns - items[0].time_ns > RECENT_SECONDS * NS_PER_S + NS_PER_S / 2)
		memmove(items, items + 1, --readings->recent.count * sizeof(*items));
}

static const struct reading *oldest(const struct readings *readings, enum window window)
{
	return window == WINDOW_WHOLE ? &readings->first : readings->recent.items;
}

static double gain(const struct readings *readings, enum window window, size_t value)
{
	return (double)vec_last(&readings->recent)->values[value] -
	       (double)oldest(readings, window)->values[value];
}

double readings_rate(const struct readings *readings, enum window window, size_t value)
{
	if (readings->recent.count < 2)
		return NAN;
	return gain(readings, window, value) * NS_PER_S /
	       (double)(vec_last(&readings->recent)->time_ns - oldest(readings, window)->time_ns);
}

static struct thread_row *row_of(struct threads *threads, pid_t tid)
{
	struct thread_row *row = map_obtain(&threads->rows, (uint64_t)tid, sizeof(*row));

	row->tid = tid;
	return row;
}

void threads_read(struct threads *threads, const struct vitals *vitals)
{
	struct reading process = {vitals->time_ns,
	                          {[READING_RESIDENT_BYTES] = vitals->resident_bytes}};

	if (!vitals->time_ns)
		return;
	memcpy(process.values, vitals->totals, sizeof(vitals->totals));
	readings_add(&threads->process, process);
	threads->processes = vitals->processes;
	map_foreach (entry, &threads->rows)
		((struct thread_row *)entry->value)->is_alive = false;
	vec_foreach (thread, &vitals->threads) {
		struct thread_row *row = row_of(threads, thread->tid);

		row->pid = thread->pid;
		row->is_alive = true;
		memcpy(row->name, thread->name, sizeof(row->name));
		readings_add(&row->readings,
		             (struct reading){vitals->time_ns,
		                              {[VITAL_CPU_NS] = thread->cpu_ns,
		                               [VITAL_QUEUED_NS] = thread->queued_ns,
		                               [READING_TURNS] = thread->turns}});
	}
}

void threads_name(struct threads *threads, const struct samples *samples,
                  const struct report *report)
{
	vec_foreach (sample, &samples->whole.rows)
		row_of(threads, sample->tid)->is_alive = true;
	vec_foreach (thread, &report->threads) {
		struct thread_row *row = row_of(threads, thread->tid);

		row->pid = thread->pid;
		snprintf(row->name, sizeof(row->name), "%s", thread->name ?: "");
	}
}

/* ---- Which threads are idle ---- */

struct tallying {
	struct threads *threads;
	struct map places; /* the samples, by thread and place */
};

static void tally_sample(const struct report_sample *sample, const struct sample_facts *facts,
                         void *context)
{
	struct tallying *tallying = context;
	struct thread_tally *tally = &row_of(tallying->threads, sample->tid)->tally;
	uint64_t *here = map_obtain(&tallying->places,
	                            map_hash(&sample->tid, sizeof(sample->tid), facts->place),
	                            sizeof(*here));

	tally->places += !*here;
	*here = count_add(*here, sample->count);
	tally->samples = count_add(tally->samples, sample->count);
	tally->by_doing[facts->doing] = count_add(tally->by_doing[facts->doing], sample->count);
	if (*here > tally->commonest.samples)
		tally->commonest = (struct thread_place){sample, facts->doing, *here};
	if (*here > tally->commonest_at_work.samples && facts->doing != DOING_NOTHING)
		tally->commonest_at_work = (struct thread_place){sample, facts->doing, *here};
	if (sample->tid)
		tallying->threads->span = MAX_OF(tallying->threads->span, tally->samples);
}

static uint64_t work_of(const struct thread_row *row)
{
	return count_subtract(row->tally.samples, row->tally.by_doing[DOING_NOTHING]);
}

/* Whether it has been in one wait throughout, other than for a lock or a disk. */
static bool is_still(const struct thread_row *row, enum window window, uint64_t span)
{
	const struct thread_tally *tally = &row->tally;

	return row->is_alive && row->readings.recent.count && tally->places == 1 &&
	       !tally->by_doing[DOING_RUNNING] && !tally->by_doing[DOING_STUCK] &&
	       tally->samples >= span - span / 4 &&
	       gain(&row->readings, window, READING_TURNS) < STILL_TURNS;
}

static void free_row(struct thread_row *row)
{
	vec_free(&row->readings.recent);
	free(row);
}

static void forget_ended(struct threads *threads)
{
	address_vec ended = {0};

	map_foreach (entry, &threads->rows) {
		const struct thread_row *row = entry->value;

		if (!row->is_alive && !row->tally.samples)
			vec_push(&ended, entry->key);
	}
	vec_foreach (tid, &ended)
		free_row(map_remove(&threads->rows, *tid));
	vec_free(&ended);
}

/* Where next to nothing else goes on, a thread that is blocked throughout may be what the user is
 * looking for, so it does not count as idle. */
void threads_judge(struct threads *threads, const struct samples *samples, enum window window)
{
	struct tallying tallying = {.threads = threads};
	uint64_t work = 0;

	map_foreach (entry, &threads->rows)
		((struct thread_row *)entry->value)->tally = (struct thread_tally){0};
	threads->span = 0;
	samples_visit(samples, window, tally_sample, &tallying);
	map_free_with_values(&tallying.places);
	forget_ended(threads);
	map_foreach (entry, &threads->rows) {
		struct thread_row *row = entry->value;

		row->tally.is_still = is_still(row, window, threads->span);
		work = count_add(work, row->tally.is_still ? 0 : work_of(row));
	}

	bool is_quiet = work <= threads->span / QUIET_PARTS;

	threads->idle = 0;
	threads->has_spare_time = false;
	map_foreach (entry, &threads->rows) {
		struct thread_row *row = entry->value;
		struct thread_tally *tally = &row->tally;

		work = count_add(work, is_quiet && tally->is_still ? work_of(row) : 0);
		tally->is_still &= !is_quiet;
		tally->is_idle = tally->is_still || work_of(row) <= tally->samples / IDLE_PARTS;
		tally->mostly_waits = work_of(row) <= tally->samples / 2;
		threads->has_spare_time |= tally->mostly_waits && !tally->is_idle;
		threads->idle += tally->is_idle && tally->samples && row->tid && row->is_alive;
	}
	threads->are_all_idle = work <= threads->span / ALL_IDLE_PARTS;
}

/* The little work that idle threads do stays, since a large pool may do all of its work so. No
 * thread's waits for work are left to outweigh the work. */
bool threads_hide(const struct threads *threads, const struct report_sample *sample,
                  enum doing doing)
{
	const struct thread_row *row = map_get(&threads->rows, (uint64_t)sample->tid);

	if (threads->are_all_idle || !row)
		return false;
	return row->tally.is_still ||
	       (doing == DOING_NOTHING && (row->tally.mostly_waits || !row->tid));
}

static void restart(struct readings *readings)
{
	if (!readings->recent.count)
		return;
	readings->first = readings->recent.items[0] = *vec_last(&readings->recent);
	readings->recent.count = 1;
}

void threads_zero(struct threads *threads)
{
	restart(&threads->process);
	map_foreach (entry, &threads->rows)
		restart(&((struct thread_row *)entry->value)->readings);
}

void threads_release(struct threads *threads)
{
	map_foreach (entry, &threads->rows)
		free_row(entry->value);
	map_free(&threads->rows);
	vec_free(&threads->process.recent);
}
