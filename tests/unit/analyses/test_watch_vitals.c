/* The vital signs of this very process, with more threads than are all read each time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "analyses/watch/vitals.h"
#include "base/clock.h"
#include "tracer/proc/activity.h"

#define WORK_NS (30 * NS_PER_MS)

enum {
	SLEEPERS = 300,
	WOKEN = 3, /* neighbours, which cannot all have their turn at one reading */
	READINGS_TO_SETTLE = 20,
};

static struct sleeper {
	pthread_t thread;
	pid_t tid;
	sem_t go;
	bool is_over;
} sleepers[SLEEPERS];
static sem_t done;

static void *sleep_and_work(void *context)
{
	struct sleeper *own = context;

	own->tid = gettid();
	while (!sem_post(&done) && !sem_wait(&own->go) && !own->is_over)
		while (clock_read_ns(CLOCK_THREAD_CPUTIME_ID) < WORK_NS)
			continue;
	return NULL;
}

static uint64_t cpu_ns_of(const struct vitals *vitals, pid_t tid)
{
	vec_foreach (thread, &vitals->threads)
		if (thread->tid == tid)
			return thread->cpu_ns;
	return 0;
}

static void test_sleepers_that_wake_and_work_are_seen_at_once(void **state)
{
	struct vitals_reader reader = {0};
	struct activity_wait wait;
	pid_vec pids = {0};

	(void)state;
	vec_push(&pids, getpid());
	sem_init(&done, 0, 0);
	for (size_t i = 0; i < SLEEPERS; i++) {
		sem_init(&sleepers[i].go, 0, 0);
		assert_int_equal(
		        pthread_create(&sleepers[i].thread, NULL, sleep_and_work, &sleepers[i]), 0);
		sem_wait(&done);
	}
	for (int i = 0; i < READINGS_TO_SETTLE; i++)
		vitals_read(&reader, &pids, false);
	assert_in_range(reader.latest.threads.count, SLEEPERS + 1, SLEEPERS + 2);

	for (size_t i = 0; i < WOKEN; i++) {
		sem_post(&sleepers[i].go);
		sem_wait(&done);
		while (activity_read(getpid(), sleepers[i].tid, &wait) == THREAD_RUNNING)
			usleep(100);
	}
	vitals_read(&reader, &pids, false);
	for (size_t i = 0; i < WOKEN; i++)
		assert_true(cpu_ns_of(&reader.latest, sleepers[i].tid) >= WORK_NS);

	for (size_t i = 0; i < SLEEPERS; i++) {
		sleepers[i].is_over = true;
		sem_post(&sleepers[i].go);
		pthread_join(sleepers[i].thread, NULL);
	}
	vitals_reader_free(&reader);
	vec_free(&pids);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_sleepers_that_wake_and_work_are_seen_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
