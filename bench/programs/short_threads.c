/* usage: short_threads THREADS. Starts and joins that many threads, one after the other, each of
 * which makes one call. Prints the mean µs for a thread. */
#include "check.h"

TRACED static void *subject(void *value)
{
	KEEP(value);
	return value;
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	long count = atol(argv[1]), start = now_ns();

	for (long i = 0; i < count; i++)
		join_thread(start_thread(subject, i));
	printf("%f\n", (double)(now_ns() - start) / 1000 / (double)count);
	return 0;
}
