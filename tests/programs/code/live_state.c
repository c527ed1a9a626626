/* Flags, red zone, AVX, x87, errno and -fipa-ra's caller-saved registers survive a traced call. */
#include "check.h"

enum {
	ARITHMETIC_FLAGS = 0x8d5
};

struct state {
	uint64_t flags, general[15], red_zone[14], vector[16 * 4];
} before, after;

void round_trip(void);

static void check_machine_state(uint64_t seed)
{
	uint64_t words[sizeof before / 8];
	for (size_t i = 0; i < sizeof words / 8; i++)
		words[i] = seed = seed * 6364136223846793005u + 1442695040888963407u;
	memcpy(&before, words, sizeof before);
	before.flags = (seed >> 40) & ARITHMETIC_FLAGS;
	round_trip();
	CHECK((after.flags & ARITHMETIC_FLAGS) == before.flags);
	CHECK(!memcmp(after.general, before.general, sizeof before.general));
	CHECK(!memcmp(after.vector, before.vector, sizeof before.vector));
	CHECK(!memcmp(after.red_zone, before.red_zone, sizeof before.red_zone));
}

/* Not TRACED: gcc must see which registers this spares, and keep values in them over the call. */
static __attribute__((noinline, noclone)) long frugal(long n)
{
	return n * 1000 + 12345;
}

TRACED long keeps_registers(long a, long b, long c, long d, long e, long f, double g)
{
	long n = frugal(a);
	return n + (n ^ b) + (n ^ c) + (n ^ d) + (n ^ e) + (n ^ f) + (long)(n * g);
}

TRACED long double halve(long double x)
{
	return x / 2;
}

TRACED int swap_errno(int next)
{
	int previous = errno;
	errno = next;
	return previous;
}

int main(void)
{
	CHECK(__builtin_cpu_supports("avx"));
	for (long i = 0; i < 200; i++) {
		long n = i * 1000 + 12345;
		check_machine_state(i);
		CHECK(keeps_registers(i, 1, 2, 3, 4, 5, 2.0) ==
		      3 * n + (n ^ 1) + (n ^ 2) + (n ^ 3) + (n ^ 4) + (n ^ 5));
		CHECK(halve(i) * 2 == i);
		errno = 1000 + i;
		CHECK(swap_errno(2000 + i) == 1000 + i && errno == 2000 + i);
	}
	puts("200 rounds");
}
