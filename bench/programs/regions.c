/* Calls an inlined function and one that is not, which do the same, and prints the time of a turn.
 * The first argument is the number of turns. */
#include "check.h"

static volatile long sink;

static inline __attribute__((always_inline)) void copied(long value)
{
	sink += value; /* the line that is counted */
	FILLER();
}

TRACED void subject(long value)
{
	sink += value;
	FILLER();
}

int main(int argc, char **argv)
{
	long turns = argc > 1 ? strtol(argv[1], NULL, 10) : 1, start = now_ns();

	for (long i = 0; i < turns; i++) {
		copied(i);
		subject(i);
	}
	printf("ns per call: %.2f\n", (double)(now_ns() - start) / (double)turns);
}
