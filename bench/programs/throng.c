/* usage: throng THREADS. On each line of input, every thread calls ten functions of many.S. */
#include "check.h"

enum {
	FUNCTIONS = 10000,
	EACH = 10
};
extern long (*const many[FUNCTIONS])(long);
static pthread_barrier_t phase;

static void *worker(void *id)
{
	for (;;) {
		pthread_barrier_wait(&phase);
		for (long i = 0; i < EACH * 100; i++)
			CHECK(many[((long)id * EACH + i % EACH) * 997 % FUNCTIONS](i) == i + 1);
		pthread_barrier_wait(&phase);
	}
	return NULL;
}

int main(int, char **argv)
{
	int count = atoi(argv[1]);

	pthread_barrier_init(&phase, NULL, count + 1);
	for (int id = 0; id < count; id++)
		start_thread(worker, id);
	announce_ready();
	while (await_line()) {
		pthread_barrier_wait(&phase);
		pthread_barrier_wait(&phase);
		announce_done();
	}
}
