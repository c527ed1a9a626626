/* Threads call a hot function with SIGTRAP blocked and pending, so that an int3 of sonde's raises
 * no signal of its own. Each line of input is answered once they have all moved on. */
#include "check.h"
#include <stdatomic.h>

enum {
	THREADS = 3
};

static atomic_long rounds[THREADS];
static atomic_int finished;

TRACED long hot(long value)
{
	FILLER();
	return 3 * value + 1;
}

static void *call(void *index)
{
	sigset_t pending;

	CHECK(raise(SIGTRAP) == 0);
	for (long i = 0; !finished; i++, rounds[(long)index]++)
		CHECK(hot(i) == 3 * i + 1);
	CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGTRAP));
	return NULL;
}

int main(void)
{
	pthread_t threads[THREADS];
	sigset_t trap;

	sigemptyset(&trap);
	sigaddset(&trap, SIGTRAP);
	CHECK(sigprocmask(SIG_BLOCK, &trap, NULL) == 0);
	for (int i = 0; i < THREADS; i++)
		threads[i] = start_thread(call, i);
	for (announce_ready(); await_line(); announce_done())
		for (int i = 0; i < THREADS; i++)
			for (long before = rounds[i]; rounds[i] < before + 10;)
				sleep_us(100);
	finished = 1;
	for (int i = 0; i < THREADS; i++)
		join_thread(threads[i]);
}
