/* usage: calls COUNT [clocked | THREADS]
 * Calls subject() COUNT times, and prints the median batch's nanoseconds per call. "clocked" reads
 * the clock around each call, which no timer can do without. With THREADS, that many share the
 * calls, and the time is the processor time that they used. */
#include "check.h"
#include "median.h"
#include <x86intrin.h>

enum {
	BATCHES = 21,
	MOST_THREADS = 256
};
static double samples[MOST_THREADS * BATCHES];
static clockid_t clock_id = CLOCK_MONOTONIC;
static long batch_size;
static int clocked;

/* About 3 ns of work, with the prologue and epilogue of an ordinary function. */
TRACED long subject(long n)
{
	volatile long copy = n;

	return (copy * 0x12345 + 7) * copy;
}

static double clock_ns(void)
{
	struct timespec t;

	clock_gettime(clock_id, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

static long run_batch(long n)
{
	for (long i = 0; !clocked && i < batch_size; i++)
		n = subject(n);
	for (long i = 0; clocked && i < batch_size; i++) {
		uint64_t start = __rdtsc();

		n = subject(n);
		start = __rdtsc() - start;
		KEEP(start);
	}
	return n;
}

static void *run_batches(void *thread)
{
	for (int batch = 0; batch < BATCHES; batch++) {
		double start = clock_ns();

		run_batch(batch);
		samples[(long)thread * BATCHES + batch] = (clock_ns() - start) / batch_size;
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[MOST_THREADS];
	int count = 1;

	clocked = has_argument(argv, "clocked");
	if (argc > 2 && !clocked) {
		count = atoi(argv[2]);
		clock_id = CLOCK_THREAD_CPUTIME_ID;
	}
	CHECK(argc > 1 && count > 0 && count <= MOST_THREADS);
	batch_size = atol(argv[1]) / BATCHES / count;
	for (int i = 1; i < count; i++)
		threads[i] = start_thread(run_batches, i);
	run_batches(0);
	for (int i = 1; i < count; i++)
		join_thread(threads[i]);
	printf("ns per call: %f\n", median(samples, count * BATCHES));
}
