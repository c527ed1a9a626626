/* usage: crowd THREADS. That many threads are all inside a traced call at once. */
#include "check.h"

static pthread_barrier_t gate;

TRACED int meet(void)
{
	return pthread_barrier_wait(&gate) == PTHREAD_BARRIER_SERIAL_THREAD;
}

static void *worker(void *)
{
	return (void *)(long)meet();
}

int main(int, char **argv)
{
	int count = atoi(argv[1]);
	pthread_t *threads = calloc(count, sizeof *threads);
	pthread_attr_t attributes;
	long serial = 0;

	pthread_barrier_init(&gate, NULL, count);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 1 << 16);
	for (int i = 0; i < count; i++)
		CHECK(pthread_create(&threads[i], &attributes, worker, NULL) == 0);
	for (int i = 0; i < count; i++)
		serial += join_thread(threads[i]);
	CHECK(serial == 1);
}
