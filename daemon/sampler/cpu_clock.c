/* Samples by CPU time where perf events cannot: a thread of its own stands in for the kernel. At
 * each tick it stops the threads that have used a period, and queues copies of their stacks. It
 * unwinds nothing, because that may first have to read a large file's symbols, and a thread that
 * came and went meanwhile would never be seen. */
#include "daemon/sampler/private.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "tracer/activity.h"

enum {
	QUEUE_BYTES_MAX = 32 << 20 /* while it is full, threads keep their time for a later stop */
};

struct thread {
	uint64_t run_ns;       /* its CPU time when it was last looked at */
	uint64_t unsampled_ns; /* CPU time that no sample stands for yet */
};

typedef VEC(struct stop) stop_vec;

struct cpu_clock {
	struct sampler *sampler;
	pthread_t thread;
	bool knows_run_time;
	struct map threads; /* by tid */

	pthread_mutex_t lock; /* guards the queue */
	stop_vec queue;
	size_t queue_bytes;
};

static bool has_room(struct cpu_clock *clock)
{
	pthread_mutex_lock(&clock->lock);
	bool room = clock->queue_bytes < QUEUE_BYTES_MAX;

	pthread_mutex_unlock(&clock->lock);
	return room;
}

static bool queue_stop(struct cpu_clock *clock, pid_t tid, uint64_t count)
{
	struct stop stop;

	if (!has_room(clock) || !sampler_take_stop(clock->sampler, tid, count, &stop))
		return false;
	pthread_mutex_lock(&clock->lock);
	vec_push(&clock->queue, stop);
	clock->queue_bytes += sizeof(stop) + stop.stack.copy.size;
	pthread_mutex_unlock(&clock->lock);
	return true;
}

static void count_time(struct cpu_clock *clock, struct thread *thread, uint64_t run_ns)
{
	uint64_t gained_ns = count_subtract(run_ns, thread->run_ns);

	thread->run_ns += gained_ns;
	thread->unsampled_ns += gained_ns;
	clock->sampler->used_ns += gained_ns;
}

/* "Running" includes waiting for a CPU, so a sample counts for the CPU time that was really used,
 * if the kernel tells it. */
static void look_at(struct cpu_clock *clock, struct thread_id id, struct thread *thread,
                    uint64_t periods)
{
	uint64_t period_ns = clock->sampler->options.period_ns;
	struct activity_wait wait;

	if (clock->knows_run_time) {
		count_time(clock, thread, activity_run_ns(id.pid, id.tid));
		periods = thread->unsampled_ns / period_ns;
	}
	if (periods && activity_read(id.pid, id.tid, &wait) == THREAD_RUNNING &&
	    queue_stop(clock, id.tid, periods)) {
		thread->unsampled_ns %= period_ns;
		clock->sampler->sampled_ns += periods * period_ns;
	}
}

/* On average a thread ends half a period after its last tick, with another half rounded away. A
 * period's head start makes up for both, and gives a shorter thread its fair chance of a sample. */
static struct thread *thread_of(struct cpu_clock *clock, pid_t tid)
{
	struct thread *thread = map_get(&clock->threads, (uint64_t)tid);

	if (!thread) {
		thread = mem_zalloc(sizeof(*thread));
		thread->unsampled_ns = clock->sampler->options.period_ns;
		map_put(&clock->threads, (uint64_t)tid, thread);
	}
	return thread;
}

static void count_ended(struct cpu_clock *clock)
{
	ended_thread_vec ended = sampler_take_ended_threads(clock->sampler);

	vec_foreach (last, &ended) {
		count_time(clock, thread_of(clock, last->tid), last->run_ns);
		free(map_remove(&clock->threads, (uint64_t)last->tid));
	}
	vec_free(&ended);
}

static void tick(struct cpu_clock *clock, uint64_t periods)
{
	thread_id_vec ids = {0};

	/* In this order, since a thread that is listed may end at once, but none comes back. */
	count_ended(clock);
	sampler_list_threads(clock->sampler, &ids);
	vec_foreach (id, &ids)
		look_at(clock, *id, thread_of(clock, id->tid), periods);
	vec_free(&ids);
}

static void *run(void *argument)
{
	struct cpu_clock *clock = argument;
	struct pace pace = pace_begin(clock->sampler->options.period_ns, clock_now_ns());
	uint64_t charged_ns = 0;

	while (sampler_wait_until(clock->sampler, -1, pace.due_ns)) {
		uint64_t periods = pace_take_periods(&pace, clock_now_ns());

		if (periods)
			tick(clock, periods);

		uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

		pace_charge(&pace, cpu_ns - charged_ns);
		charged_ns = cpu_ns;
	}
	count_ended(clock);
	return NULL;
}

/* The time that the threads have used so far does not count. */
static void note_starts(struct cpu_clock *clock)
{
	ended_thread_vec earlier = sampler_take_ended_threads(clock->sampler);
	thread_id_vec ids = {0};

	vec_free(&earlier);
	sampler_list_threads(clock->sampler, &ids);
	vec_foreach (id, &ids)
		thread_of(clock, id->tid)->run_ns = activity_run_ns(id->pid, id->tid);
	vec_free(&ids);
}

struct cpu_clock *cpu_clock_start(struct sampler *sampler, struct error *err)
{
	struct cpu_clock *clock = mem_zalloc(sizeof(*clock));

	clock->sampler = sampler;
	pthread_mutex_init(&clock->lock, NULL);
	note_starts(clock);
	clock->knows_run_time = activity_run_ns(getpid(), getpid());

	int code = pthread_create(&clock->thread, NULL, run, clock);

	if (!code)
		return clock;
	error_set_errno(err, code, "cannot start sampling");
	cpu_clock_free(clock);
	return NULL;
}

void cpu_clock_join(struct cpu_clock *clock)
{
	pthread_join(clock->thread, NULL);
}

void cpu_clock_drain(struct cpu_clock *clock)
{
	pthread_mutex_lock(&clock->lock);
	stop_vec stops = clock->queue;

	clock->queue = (stop_vec){0};
	clock->queue_bytes = 0;
	pthread_mutex_unlock(&clock->lock);
	vec_foreach (stop, &stops)
		sampler_hand_over_stop(clock->sampler, stop);
	vec_free(&stops);
}

void cpu_clock_free(struct cpu_clock *clock)
{
	if (!clock)
		return;
	vec_foreach (stop, &clock->queue)
		stack_capture_free(&stop->stack);
	vec_free(&clock->queue);
	map_foreach (entry, &clock->threads)
		free(entry->value);
	map_free(&clock->threads);
	pthread_mutex_destroy(&clock->lock);
	free(clock);
}
