/* Recursion deeper than any tracer keeps frames for, then ordinary calls. */
#include "check.h"

enum {
	DEPTH = 3000000
};

TRACED long descend(long n)
{
	long below = n > 1 ? descend(n - 1) : 0;
	KEEP(below);
	return below + 1;
}

TRACED long afterwards(long n)
{
	FILLER();
	return n + 1;
}

static void *worker(void *)
{
	CHECK(descend(DEPTH) == DEPTH);
	for (long i = 0; i < 100; i++)
		CHECK(afterwards(i) == i + 1);
	return NULL;
}

int main(void)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, DEPTH * 64L);
	CHECK(pthread_create(&thread, &attributes, worker, NULL) == 0);
	join_thread(thread);
}
