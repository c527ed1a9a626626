/* What `sonde locks` costs, and how true its figures are. Each case prints its own measurements. */
#include "check.h"
#include "median.h"

#include <stdatomic.h>
#include <x86intrin.h>

enum {
	BATCHES = 501,
	BATCH_SIZE = 1000,
	TURNS = 150,
};

static pthread_mutex_t subject = PTHREAD_MUTEX_INITIALIZER;

static void *do_nothing(void *unused)
{
	return unused;
}

/* Nanoseconds for a lock and an unlock, and for one rdtsc. */
static void uncontended(void)
{
	double pairs[BATCHES], clocks[BATCHES];

	join_thread(start_thread(do_nothing, 0)); /* or glibc leaves out its atomics */
	for (int batch = 0; batch < BATCHES; batch++) {
		long start = now_ns();

		for (int i = 0; i < BATCH_SIZE; i++) {
			pthread_mutex_lock(&subject);
			pthread_mutex_unlock(&subject);
		}
		long middle = now_ns();

		for (int i = 0; i < BATCH_SIZE; i++)
			__rdtsc();
		pairs[batch] = (double)(middle - start) / BATCH_SIZE;
		clocks[batch] = (double)(now_ns() - middle) / BATCH_SIZE;
	}
	printf("%f %f\n", median(pairs, BATCHES), median(clocks, BATCHES));
}

/* ---- Two threads and a 50 ns critical section ---- */

static atomic_int is_over;
static long steps_in_section, sections;

TRACED static void work(long steps)
{
	for (uint64_t value = 1; steps--; value = value * 3 + 1)
		KEEP(value);
}

static void *share(void *steps_outside)
{
	while (!is_over) {
		pthread_mutex_lock(&subject);
		work(steps_in_section);
		sections++;
		pthread_mutex_unlock(&subject);
		work((long)steps_outside);
	}
	return NULL;
}

/* Sections a second, with that much work between them. */
static void throughput(long outside_ns)
{
	double step_ns[BATCHES];

	for (int batch = 0; batch < BATCHES; batch++) {
		long start = now_ns();

		work(10000);
		step_ns[batch] = (double)(now_ns() - start) / 10000;
	}
	steps_in_section = (long)(50 / median(step_ns, BATCHES));
	long start = now_ns(), steps_outside = steps_in_section * outside_ns / 50;
	pthread_t first = start_thread(share, steps_outside),
	          second = start_thread(share, steps_outside);

	sleep_us(400000);
	is_over = 1;
	join_thread(first);
	join_thread(second);
	printf("%f\n", (double)sections * 1e9 / (double)(now_ns() - start));
}

/* ---- Known waits: one holder keeps the lock three times as long as the other ---- */

static atomic_int turns_begun, turns_ended;
static long waited_ns[2];

static void *wait_in_turn(void *unused)
{
	for (int turn = 0; turn < TURNS; turn++) {
		while (turns_begun <= turn)
			sleep_us(50);
		long start = now_ns();

		pthread_mutex_lock(&subject);
		waited_ns[turn % 2] += now_ns() - start;
		pthread_mutex_unlock(&subject);
		turns_ended++;
	}
	return unused;
}

static inline __attribute__((always_inline)) void hold_for(long us)
{
	pthread_mutex_lock(&subject);
	turns_begun++;
	sleep_us(us);
	pthread_mutex_unlock(&subject);
}

TRACED static void long_holder(void)
{
	hold_for(3000);
}

TRACED static void short_holder(void)
{
	hold_for(1000);
}

static void known_waits(void)
{
	pthread_t waiter = start_thread(wait_in_turn, 0);

	for (int turn = 0; turn < TURNS; turn++) {
		(turn % 2 ? short_holder : long_holder)();
		while (turns_ended <= turn)
			sleep_us(50);
	}
	join_thread(waiter);
	printf("%ld %ld\n", waited_ns[0], waited_ns[1]);
}

static void use_many(long count)
{
	pthread_mutex_t *mutexes = calloc(count, sizeof *mutexes);

	await_attach();
	for (long i = 0; i < count; i++) {
		pthread_mutex_lock(&mutexes[i]);
		pthread_mutex_unlock(&mutexes[i]);
	}
	await_detach();
	free(mutexes);
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	if (has_argument(argv, "uncontended"))
		uncontended();
	else if (has_argument(argv, "known"))
		known_waits();
	else if (has_argument(argv, "throughput"))
		throughput(atol(argv[2]));
	else
		use_many(atol(argv[2]));
	return 0;
}
