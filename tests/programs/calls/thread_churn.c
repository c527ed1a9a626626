/* The main thread exits first; 400 short-lived threads follow, half ending inside a traced call. */
#include "check.h"

enum {
	WAVES = 50,
	WIDTH = 8
};
static pthread_key_t key;
static long total;

TRACED void work(long amount)
{
	FILLER();
	__atomic_fetch_add(&total, amount, __ATOMIC_RELAXED);
}

TRACED long finish(long id)
{
	if (id % 2)
		pthread_exit((void *)id);
	return id;
}

static void at_thread_exit(void *amount)
{
	work((long)amount);
}

static void *worker(void *id)
{
	pthread_setspecific(key, (void *)10);
	for (int i = 0; i < 4; i++)
		work(1);
	return (void *)finish((long)id);
}

static void *manager(void *leader)
{
	pthread_t threads[WIDTH];
	await_state((long)leader, 'Z');
	for (int wave = 0; wave < WAVES; wave++) {
		for (int i = 0; i < WIDTH; i++)
			threads[i] = start_thread(worker, i);
		for (int i = 0; i < WIDTH; i++)
			CHECK(join_thread(threads[i]) == i);
	}
	CHECK(total == WAVES * WIDTH * 14);
	printf("%ld\n", total);
	exit(0);
}

int main(void)
{
	CHECK(pthread_key_create(&key, at_thread_exit) == 0);
	start_thread(manager, getpid());
	pthread_exit(NULL);
}
