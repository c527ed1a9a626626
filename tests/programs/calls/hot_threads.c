/* Sixteen threads, released together, all call one function. */
#include "check.h"

enum {
	THREADS = 16,
	CALLS = 500
};
static pthread_barrier_t gate;
static long total;

TRACED void hot(long amount)
{
	FILLER();
	__atomic_fetch_add(&total, amount, __ATOMIC_RELAXED);
}

static void *worker(void *amount)
{
	for (int i = 0; i < CALLS; i++) {
		if (i % 100 == 0)
			pthread_barrier_wait(&gate);
		hot((long)amount);
	}
	return NULL;
}

int main(void)
{
	pthread_t threads[THREADS];
	pthread_barrier_init(&gate, NULL, THREADS);
	for (int i = 0; i < THREADS; i++)
		threads[i] = start_thread(worker, i + 1);
	for (int i = 0; i < THREADS; i++)
		join_thread(threads[i]);
	CHECK(total == CALLS * THREADS * (THREADS + 1) / 2);
	printf("%ld\n", total);
}
