/* An idle server: each line of input is answered with "done" after 100 calls of work(), and, if
 * built with -DPLUGIN, of plugin_step(). With the argument "undumpable" it forbids tracing, and
 * with "full" it uses up its file descriptors. */
#include "check.h"

long plugin_step(void);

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

int main(int, char **argv)
{
	if (has_argument(argv, "undumpable"))
		CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
	while (has_argument(argv, "full") && dup(0) >= 0)
		continue;
	announce_ready();
	for (;;) {
		await_request();
		for (long i = 0; i < 100; i++) {
			CHECK(work(i) == i + 1);
#ifdef PLUGIN
			CHECK(plugin_step() > 0);
#endif
		}
		announce_done();
	}
}
