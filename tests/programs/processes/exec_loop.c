/* One of several busy threads replaces the program with itself, over and over, until the end of
 * the input. */
#include "check.h"
#include <poll.h>

TRACED long work(long value)
{
	FILLER();
	return value + 1;
}

static void *keep_busy(void *)
{
	for (long value = 0;; sleep_us(50))
		value = work(value);
	return NULL;
}

static void *replace(void *delay_us)
{
	sleep_us((long)delay_us);
	if (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0))
		_exit(0);
	execl("/proc/self/exe", "exec_loop", "again", NULL);
	CHECK(0);
	return NULL;
}

int main(int argc, char **)
{
	uint64_t seed = (uint64_t)now_ns();

	for (int i = 0; i < 4; i++)
		start_thread(keep_busy, 0);
	if (argc == 1)
		announce_ready();
	start_thread(replace, (long)(next_random(&seed) % 3000));
	keep_busy(NULL);
}
