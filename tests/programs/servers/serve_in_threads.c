/* Each line of input is answered with "done" after ten new threads have called work() ten times
 * each, under a lock. */
#include "check.h"

enum {
	THREADS = 10,
	CALLS = 10
};

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

TRACED long work(long n)
{
	FILLER();
	return n + 1;
}

static void *call(void *)
{
	for (long i = 0; i < CALLS; i++) {
		pthread_mutex_lock(&turn);
		CHECK(work(i) == i + 1);
		sleep_us(50);
		pthread_mutex_unlock(&turn);
	}
	return NULL;
}

int main(void)
{
	pthread_t threads[THREADS];

	announce_ready();
	while (await_line()) {
		for (int i = 0; i < THREADS; i++)
			threads[i] = start_thread(call, 0);
		for (int i = 0; i < THREADS; i++)
			join_thread(threads[i]);
		announce_done();
	}
}
