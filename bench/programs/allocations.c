/* usage: allocations ROUNDS [attach]. Prints the ns that one malloc and its free take, with a few
 * blocks of mixed sizes live at a time. With "attach", it does the rounds for each line of input.
 */
#include "check.h"

enum {
	LIVE = 64
};

TRACED static void replace(void **block, size_t size)
{
	free(*block);
	*block = malloc(size);
}

static double pair_ns(unsigned long rounds)
{
	static void *blocks[LIVE];
	long start = now_ns();

	for (unsigned long i = 0; i < rounds; i++)
		replace(&blocks[i % LIVE], 16 + i * 40 % 256);
	return (double)(now_ns() - start) / (double)rounds;
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	unsigned long rounds = strtoul(argv[1], NULL, 10);

	pair_ns(rounds / 10);
	if (!has_argument(argv, "attach")) {
		printf("%f ns\n", pair_ns(rounds));
		return 0;
	}
	for (announce_ready(); await_line(); announce_done())
		pair_ns(rounds);
	return 0;
}
