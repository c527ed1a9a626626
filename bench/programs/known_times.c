/* Calls functions of about 1 µs and 100 µs in turn with twins that are not traced, and prints the
 * twins' median times. Also calls an empty function. */
#include "check.h"
#include "median.h"

enum {
	ROUNDS = 1001
};

/* A chain of dependent multiplications, whose time hardly varies. */
static inline __attribute__((always_inline)) long chain(long n, long length)
{
	for (long i = 0; i < length; i++) {
		n *= n;
		KEEP(n);
	}
	return n;
}

TRACED void traced_empty(void)
{
}

TRACED long traced_short(long n, long length)
{
	return chain(n, length);
}

TRACED long traced_long(long n, long length)
{
	return chain(n, length);
}

TRACED long twin(long n, long length)
{
	return chain(n, length);
}

static double time_calls(long (*function)(long, long), long length, int calls)
{
	long start = now_ns(), n = 3;

	for (int i = 0; i < calls; i++)
		n = function(n, length);
	return (double)(now_ns() - start) / calls;
}

int main(void)
{
	static double short_ns[ROUNDS], long_ns[ROUNDS];

	for (int round = 0; round < ROUNDS; round++)
		short_ns[round] = time_calls(twin, 10000, 1);
	long per_us = 10000 * 1000 / median(short_ns, ROUNDS);

	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < 100; i++)
			traced_empty();
		short_ns[round] = time_calls(twin, per_us, 50);
		time_calls(traced_short, per_us, 50);
		long_ns[round] = time_calls(twin, 100 * per_us, 1);
		time_calls(traced_long, 100 * per_us, 1);
	}
	printf("%f %f\n", median(short_ns, ROUNDS), median(long_ns, ROUNDS));
}
