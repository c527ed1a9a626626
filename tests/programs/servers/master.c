/* A server whose master is idle while two workers call handle(). If it runs as root, they drop to
 * the user that is given by number. With "busy" the master computes, and its workers sleep. */
#include "check.h"

TRACED long handle(long n)
{
	FILLER();
	return n + 1;
}

static void serve(int is_busy)
{
	for (long n = 0;;) {
		if (!is_busy)
			pause();
		for (int i = 0; i < 100000; i++)
			KEEP(i);
		n = handle(n);
		sleep_us(500);
	}
}

int main(int, char **argv)
{
	int started[2];
	char byte;

	CHECK(pipe(started) == 0);
	for (int i = 0; i < 2; i++) {
		if (fork())
			continue;
		CHECK(geteuid() || setuid((uid_t)strtol(argv[1], NULL, 10)) == 0);
		close(started[1]);
		serve(!has_argument(argv, "busy"));
	}
	close(started[1]);
	CHECK(read(started[0], &byte, 1) == 0);
	announce_ready();
	serve(has_argument(argv, "busy"));
}
