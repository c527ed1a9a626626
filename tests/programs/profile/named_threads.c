/* Threads that name themselves and end, each after some milliseconds of CPU time in one function.
 * usage: named_threads DECODE_MS ENCODE_MS. It prints each thread's name, id and CPU time. */
#include "check.h"

static long cpu_ms(void)
{
	struct timespec t;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

static inline __attribute__((always_inline)) void compute(long ms)
{
	while (cpu_ms() < ms)
		for (long i = 0; i < 300000; i++)
			KEEP(i);
}

TRACED static void decode(long ms)
{
	compute(ms);
}

TRACED static void encode(long ms)
{
	compute(ms);
}

static void *work(const char *name, void (*function)(long), void *ms)
{
	CHECK(prctl(PR_SET_NAME, name) == 0);
	function((long)ms);
	printf("%s %ld %ld\n", name, syscall(SYS_gettid), cpu_ms());
	return NULL;
}

static void *reader(void *ms)
{
	return work("reader", decode, ms);
}

static void *first_writer(void *ms)
{
	return work("writer-1", encode, ms);
}

static void *second_writer(void *ms)
{
	return work("writer-2", encode, ms);
}

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	join_thread(start_thread(reader, atol(argv[1])));
	join_thread(start_thread(first_writer, atol(argv[2])));
	join_thread(start_thread(second_writer, atol(argv[2])));
	return 0;
}
