/* An idle server. Each line of input has a count and a time in microseconds, and is answered with
 * "done" after so many calls of respond(), which spins for that long under a lock. */
#include "check.h"

pthread_mutex_t pace_lock = PTHREAD_MUTEX_INITIALIZER;

TRACED void respond(long us)
{
	pthread_mutex_lock(&pace_lock);
	spin_us(us);
	pthread_mutex_unlock(&pace_lock);
	FILLER();
}

int main(void)
{
	char line[64], *rest;

	announce_ready();
	while (fgets(line, sizeof line, stdin)) {
		for (long count = strtol(line, &rest, 10); count > 0; count--)
			respond(strtol(rest, NULL, 10));
		announce_done();
	}
}
