/* On each line of input, prints the longest time in nanoseconds, since the line before, for which
 * a spinning thread was stopped. Waiting for a processor does not count. */
#include "check.h"
#include <fcntl.h>

static _Atomic long longest_ns;

/* The second field of schedstat: time spent ready to run, and not running. */
static long queued_ns(int schedstat)
{
	char text[80] = "";
	long queued = 0;

	if (pread(schedstat, text, sizeof text - 1, 0) > 0)
		sscanf(text, "%*d %ld", &queued);
	return queued;
}

static void *watch(void *)
{
	int schedstat = open("/proc/thread-self/schedstat", O_RDONLY);

	for (long before = 0;;) {
		long queued = queued_ns(schedstat), now = now_ns() - queued;

		if (queued != queued_ns(schedstat))
			continue;
		if (before && now - before > longest_ns)
			longest_ns = now - before;
		before = now;
	}
	return NULL;
}

int main(void)
{
	start_thread(watch, 0);
	announce_ready();
	while (await_line()) {
		sleep_us(10000);
		printf("%ld\n", longest_ns);
		longest_ns = 0;
		announce_done();
	}
}
