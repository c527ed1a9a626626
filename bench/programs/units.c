/* Runs the units of a large program for some seconds of CPU time. As in a real one, a few units are
 * hot and many never run. */
#include "check.h"

enum {
	UNITS_MOST = 1000
};

static long (*units[UNITS_MOST])(long);
static uint64_t unit_count;

void add_unit(long (*work)(long));

void add_unit(long (*work)(long))
{
	CHECK(unit_count < UNITS_MOST);
	units[unit_count++] = work;
}

int main(int argc, char **argv)
{
	uint64_t random = 1;

	CHECK(argc == 2);
	await_attach();
	for (clock_t end = clock() + strtol(argv[1], NULL, 10) * CLOCKS_PER_SEC; clock() < end;) {
		uint64_t among = 1 + next_random(&random) % (unit_count / 2);

		units[next_random(&random) % among]((long)(next_random(&random) % 1000));
	}
	await_detach();
	return 0;
}
