/* pthread_cancel unwinds through traced frames, and the cleanup handlers call a traced function. */
#include "check.h"

enum {
	THREADS = 8
};
static pthread_barrier_t inside;
static long tidied;

TRACED void tidy(void *amount)
{
	FILLER();
	__atomic_fetch_add(&tidied, (long)amount, __ATOMIC_RELAXED);
}

TRACED long maybe_block(long block)
{
	if (block) {
		pthread_barrier_wait(&inside);
		pause();
	}
	return block;
}

TRACED long guarded(long block)
{
	pthread_cleanup_push(tidy, (void *)1);
	block = maybe_block(block);
	pthread_cleanup_pop(1);
	return block;
}

static void *worker(void *unused)
{
	for (int i = 0; i <= 10; i++)
		guarded(i == 10);
	return unused;
}

int main(void)
{
	pthread_t threads[THREADS];
	pthread_barrier_init(&inside, NULL, THREADS + 1);
	for (int i = 0; i < THREADS; i++)
		threads[i] = start_thread(worker, 0);
	pthread_barrier_wait(&inside);
	for (int i = 0; i < THREADS; i++) {
		CHECK(pthread_cancel(threads[i]) == 0);
		CHECK(join_thread(threads[i]) == (long)PTHREAD_CANCELED);
	}
	CHECK(tidied == THREADS * 11);
	printf("%ld\n", tidied);
}
