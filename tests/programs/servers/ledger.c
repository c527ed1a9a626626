/* An idle server: each line of input is answered with "done" after 100 calls of work(). Each call
 * is made under the mutex ledger_lock, and under `gate`, a lock of the program's own. */
#include "check.h"

pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
int gate;

TRACED void take(int *lock)
{
	FILLER();
	CHECK(++*lock == 1);
}

TRACED void give(int *lock)
{
	FILLER();
	CHECK(--*lock == 0);
}

TRACED long work(long n)
{
	FILLER();
	return n + 1;
}

TRACED void await_request(void)
{
	if (!await_line())
		exit(0);
}

int main(void)
{
	announce_ready();
	for (;;) {
		await_request();
		for (long i = 0; i < 100; i++) {
			pthread_mutex_lock(&ledger_lock);
			take(&gate);
			CHECK(work(i) == i + 1);
			give(&gate);
			pthread_mutex_unlock(&ledger_lock);
		}
		announce_done();
	}
}
