/* Of many quick calls of lookup(), three are slow.
 * With the argument "stuck", the program waits inside stuck() until it gets a line. */
#include "check.h"

enum color {
	RED,
	GREEN
};

TRACED long lookup(const char *key, int delay_ms, enum color color, double weight)
{
	if (delay_ms)
		sleep_us(delay_ms * 1000L);
	FILLER();
	return (long)strlen(key) - delay_ms + color + (long)weight;
}

TRACED long handle(int delay_ms)
{
	char key[16];

	snprintf(key, sizeof(key), "user:%d", delay_ms);
	return lookup(key, delay_ms, GREEN, 1.5) + 1;
}

TRACED void stuck(void)
{
	announce_ready();
	await_line();
	announce_done();
	FILLER();
}

int main(int, char **argv)
{
	prctl(PR_SET_NAME, "looker");
	if (has_argument(argv, "stuck")) {
		stuck();
		while (await_line())
			continue;
		return 0;
	}
	for (int i = 1; i <= 300; i++) {
		int delay_ms = i % 100 ? 0 : 20 + i / 10;

		CHECK(handle(delay_ms) == (delay_ms ? 10 - delay_ms : 9));
	}
}
