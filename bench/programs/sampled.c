/* Work in four functions, at some depth and with no frame pointers. Each line of input runs it
 * once, and is answered with the nanoseconds that it took. */
#include "check.h"

#define STAGE(name, steps)                                                                         \
	TRACED static uint64_t name(uint64_t value)                                                \
	{                                                                                          \
		for (long i = 0; i < (steps); i++) {                                               \
			value = value * 3 + (steps);                                               \
			KEEP(value);                                                               \
		}                                                                                  \
		return value;                                                                      \
	}

STAGE(stage_parse, 50000)
STAGE(stage_plan, 30000)
STAGE(stage_execute, 15000)
STAGE(stage_reply, 5000)

TRACED static uint64_t serve(uint64_t value, int depth)
{
	value = depth ? serve(value, depth - 1)
	              : stage_reply(stage_execute(stage_plan(stage_parse(value))));
	KEEP(value);
	return value;
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	for (announce_ready(); await_line(); announce_done()) {
		long start = now_ns();

		for (long i = atol(argv[1]); i > 0; i--)
			serve(i, 20);
		printf("%ld\n", now_ns() - start);
	}
	return 0;
}
