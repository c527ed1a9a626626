/* Serves as serve.c does, from a second thread, once the main one has exited. */
#include "check.h"

TRACED long work(long n)
{
	FILLER();
	return n + 1;
}

static void *serve(void *unused)
{
	(void)unused;
	await_state(getpid(), 'Z');
	announce_ready();
	while (await_line()) {
		for (long i = 0; i < 100; i++)
			CHECK(work(i) == i + 1);
		announce_done();
	}
	exit(0);
}

int main(void)
{
	start_thread(serve, 0);
	pthread_exit(NULL);
}
