/* Handlers that never return: each leaves a traced loop by siglongjmp, at whatever instruction it
 * has reached. Calls made afterwards must still be counted and timed. */
#include "storm.h"
#include <setjmp.h>

enum {
	ESCAPES = 1500
};
static sigjmp_buf way_out;
static volatile int escapes;

TRACED long abandoned(long depth)
{
	long below = depth ? abandoned(depth - 1) : 0;
	KEEP(below);
	return below + 1;
}

TRACED long afterwards(long n)
{
	FILLER();
	return n + 1;
}

static void escape(int, siginfo_t *, void *)
{
	siglongjmp(way_out, 1);
}

int main(void)
{
	on_signal(SIGALRM, escape, 0);
	if (sigsetjmp(way_out, 1))
		escapes = afterwards(escapes);
	if (escapes == ESCAPES) {
		puts("escaped");
		return 0;
	}
	if (escapes)
		storm_rearm();
	else
		storm_start();
	for (;;)
		CHECK(abandoned(3) == 4);
}
