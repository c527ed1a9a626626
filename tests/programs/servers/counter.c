/* An idle server with something for every analysis. It answers each line of input with "done".
 *   go     serves 100 customers: each takes counter_lock, 40 us, a block of 1000 bytes and a
 * getppid fork   has a child serve 10 rush   makes 2,000,000 calls of tiny() in rush(), and prints
 * the processor time that it took busy   calls tiny() and steady() in turn until the next line
 * comes */
#include "check.h"

#include <poll.h>

pthread_mutex_t counter_lock = PTHREAD_MUTEX_INITIALIZER;

TRACED long tiny(long n)
{
	FILLER();
	return n + 1;
}

TRACED void steady(void)
{
	for (long i = 0; i < 20000; i++)
		KEEP(i);
}

TRACED void wrap(long size)
{
	char *block = malloc(size);

	KEEP(block);
	spin_us(20);
	free(block);
	FILLER();
}

TRACED long serve(long number)
{
	pthread_mutex_lock(&counter_lock);
	spin_us(20);
	wrap(1000);
	CHECK(getppid() > 0);
	pthread_mutex_unlock(&counter_lock);
	return number + 1;
}

TRACED void rush(void)
{
	for (long i = 0; i < 2000000;)
		i = tiny(i);
	FILLER();
}

static long cpu_ns(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * 1000000000L + used.tv_nsec;
}

static void serve_all(long customers)
{
	for (long i = 0; i < customers;)
		i = serve(i);
}

TRACED char await_order(void)
{
	char first;

	if (read(0, &first, 1) != 1 || !await_line())
		exit(0);
	return first;
}

int main(void)
{
	announce_ready();
	for (;; announce_done()) {
		char order = await_order();

		if (order == 'g') {
			serve_all(100);
		} else if (order == 'f') {
			pid_t child = fork();

			if (!child) {
				serve_all(10);
				_exit(0);
			}
			reap(child);
		} else if (order == 'r') {
			long began = cpu_ns();

			rush();
			printf("%ld\n", cpu_ns() - began);
		}
		while (order == 'b' && !poll(&(struct pollfd){0, POLLIN, 0}, 1, 0)) {
			for (long i = 0; i < 2000;)
				i = tiny(i);
			steady();
		}
	}
}
